"""The correlations of fits, from those of the same mocks, and the consensus of correlated fits."""

import csv
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import sqrtm

from cobaya_bisq.analysis.campaign import Campaign, paired
from cobaya_bisq.analysis.moments import Exported, Moments, Pairs
from cobaya_bisq.arrays import Array
from cobaya_bisq.errors import BisqError
from cobaya_bisq.inference.holding import SAME_REDSHIFT
from cobaya_bisq.model.options import prefixed
from cobaya_bisq.result.result import Result

_FEWEST_MOCKS = 10  # for each quantity
# The logarithm of each distance, from those of D_M and D_H.
_FROM_TWO = {"DM": {"DM": 1.0}, "DH": {"DH": 1.0}, "DV": {"DM": 2 / 3, "DH": 1 / 3}}


def measured_pairs(chosen: Sequence[Exported], results: Sequence[Result], given: Any) -> Pairs:
    """The correlations between the independent parts of these geometries.

    `given` has a campaign or its table for each result, or one whose samples are named after them.
    """
    sources = [*given] if isinstance(given, list | tuple) else [given]
    if len(sources) not in (1, len(results)):
        raise BisqError(f"Give one table of mocks, or one for each of the {len(results)} chains.")
    tables = paired([*map(_table_of, sources)])
    by_result = dict(zip(results, itertools.cycle(tables)))
    noise = {g: _noise(g, by_result[g.result], len(tables) < len(results)) for g in chosen}
    if (count := len(tables[0])) < _FEWEST_MOCKS * sum(len(rows) for _, rows in noise.values()):
        raise BisqError(
            f"Only {count} mocks have no problem in any fit, and the correlations need "
            f"{_FEWEST_MOCKS} for each exported quantity. Fit more, or give --correlation."
        )
    pairs = {}
    for first, second in itertools.combinations(chosen, 2):
        if first.part != second.part:
            (rows, left), (columns, right) = noise[first], noise[second]
            pairs[first, second] = matrix = np.zeros((3, 3))
            matrix[np.ix_(rows, columns)] = _whitened(left) @ _whitened(right).T / count
    if not pairs:
        raise BisqError("These samples were fitted together, and have their correlations already.")
    return pairs


def _table_of(source: Any) -> pd.DataFrame:
    """That of a campaign, or the one that it has saved."""
    if isinstance(source, Campaign | pd.DataFrame):
        table, name = source.table if isinstance(source, Campaign) else source, "A table"
    else:
        try:
            layout: Any = {"sep": None, "engine": "python", "skipinitialspace": True}
            table, name = pd.read_csv(source, encoding="utf-8-sig", **layout), source
            table = table.rename(columns=str.strip).dropna(how="all")
        except (ValueError, csv.Error) as error:
            raise BisqError(f"{source} is no table of mocks: {error}") from None
    if table.empty or not {"mock", "number", "problems"} <= {*table.columns}:
        raise BisqError(f"{name} lacks rows, or columns of `fit_mocks`. Give its whole table.")
    if table.filter(like="_truth").nunique().max() > 1:
        raise BisqError(
            f"{name} is of drawn mocks, which know nothing of the galaxies that your fits share. "
            "Fit your survey's own mocks."
        )
    return table.assign(problems=table["problems"].astype(object).fillna(""))


def _noise(geometry: Exported, table: pd.DataFrame, is_shared: bool) -> tuple[list[int], Array]:
    """Which of α_iso, α_AP and fσ8 it has, and the logarithm of each in each mock."""
    tracer, names = geometry.tracer, {0: geometry.scale}
    names |= {1: "alpha_ap"} if geometry.is_anisotropic else {}
    names = {place: tracer.name(base) for place, base in names.items()}
    for growing in [other for other in geometry.sharing if other.has("f_sigma8")][:1]:
        names[2] = growing.name("f_sigma8")
    redshift = prefixed(tracer.prefix, "z_eff")
    if is_shared and not tracer.geometry:
        redshift = prefixed(geometry.result.name, redshift)
        names = {place: prefixed(geometry.result.name, name) for place, name in names.items()}
    for name in [name for name in [*names.values(), redshift] if name not in table]:
        raise BisqError(
            f"The mocks of {geometry} have no column {name}. Fit them as it was fitted."
        )
    cells = table[[redshift, *names.values()]].astype(str).replace(",", ".", regex=True)
    z, *rows = cells.apply(pd.to_numeric, errors="coerce").to_numpy(float).T
    if np.any(np.abs(z - tracer.z) > SAME_REDSHIFT):
        raise BisqError(
            f"{geometry} has z_eff = {tracer.z:g}, and its mocks {z[0]:g}. Give the tables in the "
            "order of the chains."
        )
    values = np.array(rows)
    if not (values > 0).all():
        raise BisqError(f"The mocks of {geometry} have a cell that is no positive number.")
    return [*names], np.log(values)


def _whitened(rows: Array) -> Array:
    """Unit normals, one nearest to each row."""
    scaled = (rows - rows.mean(axis=1, keepdims=True)) / rows.std(axis=1, keepdims=True)
    return np.linalg.solve(sqrtm(scaled @ scaled.T / scaled.shape[1]).real, scaled)


def consensus_of(moments: Moments, pairs: Pairs) -> Moments:
    """With one set of distances for the correlated fits at each redshift: the one that fits them
    all best under their joint covariance (Sánchez et al. 2017, arXiv:1607.03147)."""
    leads: dict[Exported, Exported] = {}
    for owner in sorted(dict.fromkeys(moments.owners), key=lambda owner: not owner.is_anisotropic):
        partners = [lead for lead in leads.values() if _are_one(owner, lead, pairs)]
        leads[owner] = partners[0] if partners else owner
    if len({*leads.values()}) == len(leads):
        raise BisqError("A consensus needs fits with one `z_eff`, and --mocks or --correlation.")
    kept: dict[tuple[Exported, str], int] = {}
    rows = [*zip(moments.owners, moments.quantities, strict=True)]
    for row, (owner, (_, name)) in enumerate(rows):
        if leads[owner] == owner or not name.startswith("D"):
            kept.setdefault((leads[owner], name[:2]), row)
    design, logarithms = np.zeros((len(rows), len(kept))), np.log(moments.means)
    for row, (owner, (z, name)) in enumerate(rows):
        lead, kind = leads[owner], name[:2]
        parts: Mapping[str, float] = {kind: 1.0} if (lead, kind) in kept else _FROM_TWO[kind]
        logarithms[row] -= np.log(z) / 3 * (len(parts) > 1)  # D_V³ = z D_M² D_H
        for part, power in parts.items():
            design[row, [*kept].index((lead, part))] = power
    weighed = np.linalg.solve(moments.covariance / np.outer(moments.means, moments.means), design)
    covariance = np.linalg.inv(design.T @ weighed)
    means = np.exp(covariance @ weighed.T @ logarithms)
    quantities = [moments.quantities[row] for row in kept.values()]
    return Moments(
        [lead for lead, _ in kept], quantities, means, covariance * np.outer(means, means)
    )


def _are_one(first: Exported, second: Exported, pairs: Pairs) -> bool:
    is_paired = (first, second) in pairs or (second, first) in pairs
    are_alike = first.tracer.distance == second.tracer.distance or second.is_anisotropic
    return is_paired and are_alike and first.tracer.z == second.tracer.z
