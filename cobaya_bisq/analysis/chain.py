"""A Cobaya chain on disk, with the model that made it."""

import io
import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from cobaya.log import LoggedError
from cobaya.model import Model, get_model
from cobaya.yaml import yaml_load_file
from getdist import MCSamples

from cobaya_bisq.analysis import BURN_IN, THRESHOLD
from cobaya_bisq.analysis.detection import Detection, Detector, is_detected
from cobaya_bisq.errors import BisqError
from cobaya_bisq.likelihood import XiLikelihood
from cobaya_bisq.model.sample import Sample
from cobaya_bisq.theory import BasisTheory

_FEWEST_ROWS = 100
_MODEL_BLOCKS = ("theory", "likelihood", "params", "prior", "packages_path")
_SUFFIX = re.compile(r"(\.\d+\.txt|\.(updated|input)\.yaml|\.checkpoint)$")


class Convergence(NamedTuple):
    converged: bool
    r_minus_1: float | None
    target: float
    n_chains: int
    n_rows: int

    def __str__(self) -> str:
        measured = "not yet measured" if self.r_minus_1 is None else f"= {self.r_minus_1:.3g}"
        figures = (
            f"R−1 {measured} (target {self.target:g}), {self.n_rows} rows in {self.n_chains} "
            f"chain{'s' * (self.n_chains > 1)}."
        )
        if self.converged:
            return f"Converged: {figures}"
        return f"NOT CONVERGED, so do not quote these numbers: {figures}"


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


def model_blocks(info: Mapping[str, Any]) -> dict[str, Any]:
    return {name: info[name] for name in _MODEL_BLOCKS if info.get(name)}


def build_model(info: Mapping[str, Any]) -> Model:
    with quietly():
        return get_model(model_blocks(info))


def samples_of(model: Model) -> list[tuple[BasisTheory, Sample]]:
    """Each redshift bin or tracer of a model, with its theory."""
    theories = [theory for theory in model.theory.values() if isinstance(theory, BasisTheory)]
    if not theories:
        raise BisqError("This run does not use cobaya_bisq.BasisTheory.")
    return [(theory, sample) for theory in theories for sample in theory.bao.samples.values()]


class Chain:
    """The chain with this `output` prefix, less the first `burn_in` of each of its files.

    A sample whose feature is less significant than `threshold`, in σ, counts as no detection.
    """

    def __init__(
        self, prefix: str | Path, burn_in: float = BURN_IN, threshold: float = THRESHOLD
    ) -> None:
        self.threshold = threshold
        self.prefix = Path(_SUFFIX.sub("", str(prefix)))
        self.name = self.prefix.name
        if not 0 <= burn_in < 1:
            raise BisqError(f"The burn-in is {burn_in}. Give a share of the chain, such as 0.3.")
        if not self.beside("updated.yaml").is_file():
            raise BisqError(
                f"{self.beside('updated.yaml')} does not exist. Give the `output` of a run."
            )
        self.info: dict[str, Any] = yaml_load_file(str(self.beside("updated.yaml")))
        self._sampler = (self.info.get("sampler") or {}).get("mcmc") or {}
        if self._sampler.get("temperature", 1) not in (1, None):
            raise BisqError(f"{self.prefix} was run at a `temperature`. Cool it with `post` first.")
        numbered = re.compile(re.escape(self.name) + r"\.\d+\.txt")
        files = sorted(p for p in self.prefix.parent.iterdir() if numbered.fullmatch(p.name))
        whole = [rows for rows in map(_read_rows, files) if len(rows)]
        self.parts = [rows.iloc[int(burn_in * len(rows)) :] for rows in whole]
        if sum(map(len, self.parts)) < _FEWEST_ROWS:
            raise BisqError(f"{self.prefix} has fewer than {_FEWEST_ROWS} rows. Let it run on.")
        self.rows = pd.concat(self.parts, ignore_index=True)
        for theory in (self.info.get("theory") or {}).values():
            # Each likelihood checks its own files, so their paths can be edited if they move.
            (theory.get("record") or {}).update(files=None, checksums=None)
        self.model = build_model(self.info)
        self.samples = samples_of(self.model)
        self.detections: dict[Sample, Detection | None] = {
            sample: Detector(theory.posterior, sample.prefix)() if theory.posterior else None
            for theory, sample in self.samples
        }

    def is_detected(self, sample: Sample) -> bool:
        without = share_without_feature(self.rows, sample)
        return is_detected(self.detections[sample], without, self.threshold)

    def varies(self, name: str) -> bool:
        return name in self.rows and self.rows[name].nunique() > 1

    def beside(self, suffix: str) -> Path:
        return self.prefix.with_name(f"{self.name}.{suffix}")

    @property
    def likelihoods(self) -> list[XiLikelihood]:
        return [each for each in self.model.likelihood.values() if isinstance(each, XiLikelihood)]

    @cached_property
    def convergence(self) -> Convergence:
        """The sampler's verdict. A chain without one, as from `post`, is judged by its parts."""
        target = self._sampler.get("Rminus1_stop", 0.05)
        if self.beside("checkpoint").is_file():
            (state,) = yaml_load_file(str(self.beside("checkpoint")))["sampler"].values()
            r_minus_1, converged = state["Rminus1_last"], bool(state["converged"])
        else:
            names = list(self.model.prior.params)
            splits = 4 if len(self.parts) == 1 else 1
            parts = [
                part.iloc[index]
                for part in self.parts
                for index in np.array_split(np.arange(len(part)), splits)
            ]
            r_minus_1 = self.getdist(names, parts).getGelmanRubin()
            converged = bool(r_minus_1 < target)
        known = float(r_minus_1) if r_minus_1 is not None and np.isfinite(r_minus_1) else None
        return Convergence(converged, known, target, len(self.parts), len(self.rows))

    def getdist(
        self, columns: list[str], parts: list[pd.DataFrame], labels: Mapping[str, str] | None = None
    ) -> MCSamples:
        """Some columns as GetDist samples. `labels` gives each a new name and its LaTeX."""
        names = list(labels or columns)
        bounds = dict(zip(self.model.prior.params, self.model.prior.bounds(), strict=True))
        with quietly():
            return MCSamples(
                samples=[part[columns].to_numpy() for part in parts],
                weights=[part["weight"].to_numpy(float) for part in parts],
                loglikes=[part["minuslogpost"].to_numpy() for part in parts],
                names=names,
                labels=labels and list(labels.values()),
                ranges={
                    name: [end if np.isfinite(end) else None for end in bounds[column]]
                    for name, column in zip(names, columns, strict=True)
                    if column in bounds
                },
                settings={"ignore_rows": 0},
            )

    def draws(self, count: int) -> pd.DataFrame:
        """Rows of equal weight, evenly spread."""
        rows = self.rows
        total = rows["weight"].cumsum().to_numpy()
        return rows.iloc[np.searchsorted(total, (np.arange(count) + 0.5) / count * total[-1])]


def with_feature(rows: pd.DataFrame, sample: Sample) -> pd.DataFrame:
    return rows[rows[sample.name("has_feature")] > 0]


def share_without_feature(rows: pd.DataFrame, sample: Sample) -> float:
    return 1 - float(np.average(rows[sample.name("has_feature")], weights=rows["weight"]))


def _read_rows(path: Path) -> pd.DataFrame:
    # A chain that is still running may end in half a line.
    text = path.read_text().rpartition("\n")[0].removeprefix("#")
    if not text:
        return pd.DataFrame()
    try:
        rows = pd.read_csv(io.StringIO(text), sep=r"\s+", dtype=float, index_col=False)
    except ValueError as error:
        raise BisqError(f"{path} is damaged: {str(error).strip()}") from None
    for row in np.flatnonzero(rows.isna().any(axis=1))[:1]:
        raise BisqError(f"{path} is damaged: line {row + 2} lacks a number.")
    return rows
