"""The files of a Cobaya chain."""

import itertools
import logging
import re
import shutil
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from cobaya_bisq.arrays import Columns
from cobaya_bisq.errors import BisqError
from cobaya_bisq.files import Prefix, atomic_path, write_text
from cobaya_bisq.inference.convergence import Convergence
from cobaya_bisq.spec import Spec

BACKUP, SAMPLES = "updated.yaml.backup", r"\d+\.txt"
_RUN_FILES = rf"({SAMPLES}|checkpoint|progress|covmat|input\.yaml|updated\.(yaml|dill_pickle))"
_DATA_FILES = r"data\d+\.(measurement\.npz|mocks\.npy)"


@contextmanager
def quietly() -> Iterator[None]:
    """Run Cobaya and GetDist without their logs, and raise their errors as ours."""
    from cobaya.log import LoggedError

    disabled, level = logging.root.manager.disable, logging.root.level
    logging.disable(logging.CRITICAL)
    try:
        yield
    except LoggedError as error:
        raise BisqError(str(error)) from None
    finally:
        logging.disable(disabled)
        logging.root.setLevel(level)


def read_rows(path: Path) -> Any:
    """As a DataFrame."""
    import pandas as pd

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


def back_up_settings(prefix: Prefix) -> None:
    if prefix.file("updated.yaml").is_file():
        with atomic_path(prefix.file(BACKUP)) as scratch:
            shutil.copyfile(prefix.file("updated.yaml"), scratch)
    shutil.rmtree(_whole_folder(prefix), ignore_errors=True)  # of a save that this run outdates


def restore_settings(prefix: Prefix) -> None:
    if prefix.file(BACKUP).is_file() and not prefix.file("updated.yaml").exists():
        shutil.copyfile(prefix.file(BACKUP), prefix.file("updated.yaml"))


def checkpoint_of(prefix: Prefix) -> Path:
    """Cobaya keeps the dot even where the prefix is a bare folder."""
    return prefix.folder / f"{prefix.stem}.checkpoint"


def write_samples(prefix: Prefix, sampler: str, columns: Columns, convergence: Convergence) -> None:
    """The rows, and a checkpoint with the verdict of the sampler of this name."""
    with atomic_path(prefix.file("1.txt")) as scratch:
        np.savetxt(scratch, np.column_stack([*columns.values()]), "%.8g", header=" ".join(columns))
    back_up_settings(prefix)
    # Cobaya's grid tools need an R−1. This is its mean between sets of so many independent draws.
    state = {"converged": convergence.converged, "Rminus1_last": 1 / convergence.n_effective}
    checkpoint = {"sampler": {sampler: state | {"diagnostics": asdict(convergence)}}}
    write_text(checkpoint_of(prefix), yaml.safe_dump(checkpoint, sort_keys=False))


def save(
    prefix: Prefix,
    spec: Spec,
    columns: Columns,
    convergence: Convergence,
    sampler: Mapping[str, Any],
    force: bool,
) -> None:
    """Write what `cobaya-run` would have, and beside it any data that were given from Python.

    The chain is written aside, and replaces an old one only once it is whole.
    """
    from cobaya.input import update_info
    from cobaya.output import FileLock, get_output

    finish_saving(prefix)
    prefix = Prefix(prefix.folder.absolute(), prefix.stem)
    if (old := prefix.files(_RUN_FILES)) and not force:
        raise BisqError(f"{old[0]} exists. Choose another name, or give `force=True`.")
    aside = Prefix(prefix.folder / f".{prefix.stem}.saving", prefix.stem)
    prefix.folder.mkdir(parents=True, exist_ok=True)
    with quietly(), ExitStack() as stack:
        stack.callback(FileLock(str(prefix.file("input.yaml"))).clear_lock)
        shutil.rmtree(aside.folder, ignore_errors=True)
        stack.callback(shutil.rmtree, aside.folder, ignore_errors=True)
        used = {path for source in spec.sources.values() for path in source.files}
        old += [path for path in prefix.files(_DATA_FILES) if path not in used]
        info = _with_data_on_disk(spec, prefix) | {"sampler": dict(sampler)}
        updated = update_info(info)
        blocks = updated.get("theory", {}) | updated["likelihood"]
        for name in [*spec.models, *spec.likelihoods]:
            blocks[name]["version"] = version("cobaya_bisq")
        with get_output(prefix=str(aside)) as output:
            output.check_and_dump_info(info, updated, check_compatible=False)
        write_samples(aside, next(iter(sampler)), columns, convergence)
        stale = [path.name for path in old if not (aside.folder / path.name).exists()]
        write_text(aside.folder / ".stale", "\n".join(stale))
        aside.folder.rename(_whole_folder(prefix))
        finish_saving(prefix)


def finish_saving(prefix: Prefix) -> None:
    """Move a whole chain into its place. If that is cut short, the next call goes on with it."""
    if (stale := (whole := _whole_folder(prefix)) / ".stale").is_file():
        for name in stale.read_text(encoding="utf-8").splitlines():
            (prefix.folder / name).unlink(missing_ok=True)
        for path in sorted({*whole.iterdir()} - {stale}):
            path.replace(prefix.folder / path.name)
        shutil.rmtree(whole)


def _whole_folder(prefix: Prefix) -> Path:
    return prefix.folder / f".{prefix.stem}.saved"


def _with_data_on_disk(spec: Spec, prefix: Prefix) -> dict[str, Any]:
    """The input. New files take names that no old chain here can be using."""
    typed, numbers = spec.completed.copy(), itertools.count(1)
    free = (Prefix(prefix.folder, prefix.file(f"data{number}").name) for number in numbers)
    for source in spec.sources.values():
        # Another chain's data files go when that chain is replaced.
        foreign = source.files.keys() - prefix.files(_DATA_FILES)
        if source.is_on_disk and not any(re.search(rf"\b{_DATA_FILES}$", f.name) for f in foreign):
            continue
        block = typed.info["likelihood"][source.likelihood]
        options = block["samples"][source.sample] if source.sample else block
        saved = source.saved_at(next(name for name in free if not name.files(".*")))
        options.clear()
        options |= saved
        block.pop("checksums", None)
    return {key: value for key, value in typed.info.items() if value and key != "output"}
