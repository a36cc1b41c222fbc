"""The files of a Cobaya chain."""

import logging
import re
import shutil
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml
from cobaya.input import update_info
from cobaya.log import LoggedError
from cobaya.model import Model
from cobaya.output import get_output

from cobaya_bisq.errors import BisqError
from cobaya_bisq.files import atomic_path
from cobaya_bisq.inputs.configuration import Configuration
from cobaya_bisq.result.convergence import Convergence

BACKUP = "updated.yaml.backup"
_RUN_FILES = r"(\d+\.txt|checkpoint|progress|covmat|input\.yaml|updated\.(yaml|dill_pickle))"


@contextmanager
def quietly() -> Iterator[None]:
    """Run Cobaya and GetDist without their logs, and raise their errors as ours."""
    disabled, level = logging.root.manager.disable, logging.root.level
    logging.disable(logging.CRITICAL)
    try:
        yield
    except LoggedError as error:
        raise BisqError(str(error)) from None
    finally:
        logging.disable(disabled)
        logging.root.setLevel(level)


def plain_label(name: str) -> str:
    return r"\mathrm{" + re.sub(r"\W|_", r"\\ ", name) + "}"


def beside(prefix: Path, suffix: str) -> Path:
    return prefix.with_name(f"{prefix.name}.{suffix}")


def files_of(prefix: Path, pattern: str = r"\d+\.txt") -> list[Path]:
    """By default, the files of the samples."""
    own = re.compile(re.escape(prefix.name) + r"\." + pattern)
    return sorted(path for path in prefix.parent.glob("*") if own.fullmatch(path.name))


def read_rows(path: Path) -> pd.DataFrame:
    with path.open("rb") as stream:
        header = stream.readline()
        # A chain that is still running may end in half a line.
        count = sum(block.count(b"\n") for block in iter(lambda: stream.read(2**20), b""))
        if not count:
            return pd.DataFrame()
        stream.seek(len(header))
        try:
            names = header.decode().removeprefix("#").split()
            with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
                rows = pd.read_csv(
                    stream, sep=r"\s+", names=names, dtype=float, index_col=False, nrows=count
                )
        except (ValueError, pd.errors.ParserWarning) as error:
            raise BisqError(f"{path} is damaged: {str(error).strip()}") from None
    for row in np.flatnonzero(rows.iloc[:, -1].isna())[:1]:
        raise BisqError(f"{path} is damaged: line {row + 2} lacks a number.")
    return rows


def back_up_settings(prefix: Path) -> None:
    if beside(prefix, "updated.yaml").is_file():
        with atomic_path(beside(prefix, BACKUP)) as scratch:
            shutil.copyfile(beside(prefix, "updated.yaml"), scratch)


def restore_settings(prefix: Path) -> None:
    if beside(prefix, BACKUP).is_file() and not beside(prefix, "updated.yaml").exists():
        shutil.copyfile(beside(prefix, BACKUP), beside(prefix, "updated.yaml"))


def write_samples(prefix: Path, sampler: str, rows: pd.DataFrame, convergence: Convergence) -> None:
    """The rows, and a checkpoint with the verdict of the sampler of this name."""
    with atomic_path(beside(prefix, "1.txt")) as scratch:
        np.savetxt(scratch, rows.to_numpy(), "%.8g", header=" ".join(rows.columns))
    back_up_settings(prefix)
    state = {"converged": convergence.converged, "diagnostics": asdict(convergence)}
    with atomic_path(beside(prefix, "checkpoint")) as scratch:
        scratch.write_text(yaml.safe_dump({"sampler": {sampler: state}}, sort_keys=False))


def save(
    prefix: Path,
    configuration: Configuration,
    rows: pd.DataFrame,
    convergence: Convergence,
    sampler: Mapping[str, Any],
    force: bool,
) -> None:
    """Write what `cobaya-run` would have, and beside it any data that were given from Python."""
    if (old := files_of(prefix, _RUN_FILES)) and not force:
        raise BisqError(f"{old[0]} exists. Choose another name, or give `force=True`.")
    info = dict(configuration.info, sampler=dict(sampler))
    info["likelihood"] = dict(info["likelihood"])
    for number, (name, source) in enumerate(configuration.sources.items(), 1):
        stem = beside(prefix.absolute(), f"data{number}")
        info["likelihood"][name] = source.on_disk(info["likelihood"][name], stem)
    with quietly():
        updated = update_info(info)
        blocks = (updated.get(name) for name in ("params", "likelihood", "prior", "theory"))
        updated |= Model(*blocks, packages_path=info.get("packages_path")).info()
        with get_output(prefix=str(prefix), force=True) as output:
            for path in old:
                path.unlink(missing_ok=True)
            output.check_and_dump_info(info, updated, check_compatible=False)
            write_samples(prefix, next(iter(sampler)), rows, convergence)
