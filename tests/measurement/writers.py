"""Random measurements, and a writer for every layout. None of it uses the package."""

from dataclasses import dataclass, replace

import h5py
import numpy as np
import pandas as pd

POLES = {0: "monopole", 2: "quadrupole", 4: "hexadecapole"}


@dataclass(frozen=True)
class Truth:
    edges: np.ndarray
    ells: tuple
    poles: np.ndarray
    covariance: np.ndarray

    @property
    def s(self):
        return (self.edges[1:] + self.edges[:-1]) / 2

    @property
    def weighted_s(self):
        return 0.75 * np.diff(self.edges**4) / np.diff(self.edges**3)

    @property
    def pairs(self):
        return np.column_stack([self.edges[:-1], self.edges[1:]])

    @property
    def values(self):
        return self.poles.ravel()

    @property
    def errors(self):
        return np.sqrt(self.covariance.diagonal()).reshape(self.poles.shape)

    @property
    def flat_ell(self):
        return np.repeat(self.ells, len(self.s))

    @property
    def flat_s(self):
        return np.tile(self.s, len(self.ells))

    def cut(self, ells=None, s_range=(0, np.inf)):
        ells = tuple(ells or self.ells)
        bins = np.flatnonzero((self.s >= s_range[0]) & (self.s <= s_range[1]))
        rows = np.isin(self.flat_ell, ells) & np.isin(self.flat_s, self.s[bins])
        poles = self.values[rows].reshape(len(ells), -1)
        return Truth(
            self.edges[bins[0] : bins[-1] + 2], ells, poles, self.covariance[rows][:, rows]
        )

    def mocks(self, count, seed=0):
        noise = np.random.default_rng(seed).normal(size=(count, self.poles.size))
        return self.values + noise @ np.linalg.cholesky(self.covariance).T

    def with_values(self, values):
        return replace(self, poles=np.reshape(values, self.poles.shape))


def random_truth(seed, ells=None, edges=None):
    rng = np.random.default_rng(seed)
    ells = ells or [(0,), (0, 2), (0, 2, 4)][seed % 3]
    if edges is None:
        width = rng.choice([2.0, 4.0, 5.0, 8.0])
        edges = width * (rng.integers(0, 12) + np.arange(rng.integers(13, 20)))
    edges = np.asarray(edges, float)
    s = (edges[1:] + edges[:-1]) / 2
    sigma = np.concatenate([np.sqrt(2 * ell + 1) * 0.06 / s for ell in ells])
    factor = rng.normal(size=(len(sigma), 3 * len(sigma)))
    correlation = np.corrcoef(factor)
    covariance = (correlation + correlation.T) / 2 * np.outer(sigma, sigma)
    poles = np.array([(1 if ell == 0 else -0.5) * 40 / (s**2 + 20) for ell in ells])
    return Truth(edges, ells, poles + 0.3 * rng.normal(size=poles.shape) / s, covariance)


def spectrum(ells=(0, 2), seed=1, edges=None):
    """P(k) in thirty bins of 0.01 h/Mpc, with a positive quadrupole."""
    edges = np.linspace(0.01, 0.31, 31) if edges is None else edges
    truth = random_truth(seed, ells, edges)
    shape = 1e3 / (truth.s + 0.02)
    sigma = np.concatenate([np.sqrt(2 * ell + 1) * shape * 0.003 / truth.s for ell in ells])
    covariance = truth.covariance * np.outer(*[sigma / truth.errors.ravel()] * 2)
    noise = np.random.default_rng(seed).normal(size=truth.poles.shape)
    poles = np.array([shape * 0.4 ** (ell // 2) for ell in ells]) * (1 + 0.02 * noise)
    return Truth(edges, ells, poles, covariance)


def survey(ells=(0, 2), seed=1):
    """Twenty bins of 5 Mpc/h from 50 to 150."""
    return random_truth(seed, ells, np.arange(50, 151, 5))


def assert_reads_as(measurement, truth, rtol=1e-12):
    assert measurement.ells == truth.ells
    np.testing.assert_allclose(measurement.s, truth.s, rtol=1e-9)
    np.testing.assert_allclose(measurement.edges, truth.pairs, rtol=1e-9, atol=1e-9)
    np.testing.assert_allclose(measurement.values, truth.values, rtol=rtol)
    scale = np.outer(truth.errors, truth.errors)
    np.testing.assert_allclose(measurement.covariance / scale, truth.covariance / scale, atol=1e-9)


def table(path, columns, header="", **options):
    np.savetxt(path, np.column_stack(list(columns)), header=header, encoding="utf-8", **options)
    return path


def saved(path, array=None, **arrays):
    np.savez(path, **arrays) if arrays else np.save(path, array)
    return path


def names(template, truth):
    return " ".join(template.replace("L", str(ell)) for ell in truth.ells)


def interleaved(truth):
    return [column for pair in zip(truth.poles, truth.errors, strict=True) for column in pair]


def ecsv(path, **columns):
    types = "".join(f"# - {{name: {name}, datatype: float64}}\n" for name in columns)
    rows = pd.DataFrame(columns).to_csv(sep=" ", index=False, na_rep="nan")
    path.write_text(f"# %ECSV 1.0\n# ---\n# datatype:\n{types}# schema: astropy-2.0\n{rows}")
    return path


def with_spectrum(truth):
    """Space, multipole and scale with three rows of P(k) in front."""
    return (
        np.r_[0, 0, 0, np.ones(truth.poles.size, int)],
        np.r_[0, 0, 0, truth.flat_ell],
        np.r_[0.01, 0.02, 0.03, truth.flat_s],
    )


def write_poles(group, truth, leaf="count2_correlation_pole"):
    group["name"] = f"{leaf}s"
    group["labels_names"] = "ells"
    group["labels_values"] = [str(ell) for ell in truth.ells]
    for ell, pole in zip(truth.ells, truth.poles, strict=True):
        x = "k" if "spectrum" in leaf else "s"
        content = {"name": leaf, "meta/ell": ell, x: truth.weighted_s, f"{x}_edges": truth.pairs}
        for key, value in {**content, "value": pole}.items():
            group[f"{ell}/{key}"] = value


def write_observables(group, observables):
    """One Truth, or a tree of them by label. The label `spectrum` is written as P(k)."""
    if isinstance(observables, Truth):
        return write_poles(group, observables)
    group["name"] = "tree_base"
    group["labels_names"] = "observables"
    group["labels_values"] = list(observables)
    for label, truth in observables.items():
        leaf = "mesh2_spectrum_pole" if label == "spectrum" else "count2_correlation_pole"
        write_poles(group.create_group(label), truth, leaf)
    return None


def write_matrix(group, observables, matrix, theory=None):
    group["name"] = "covariance_matrix" if theory is None else "window_matrix"
    group["value"] = matrix
    write_observables(group.create_group("observable"), observables)
    if theory is not None:
        write_observables(group.create_group("theory"), theory)


def lsstypes(path, observables, matrix=None, theory=None):
    with h5py.File(path, "w") as root:
        if matrix is None:
            write_observables(root, observables)
        else:
            write_matrix(root, observables, matrix, theory)
    return path


def lsstypes_likelihood(path, truth, window, theory):
    with h5py.File(path, "w") as root:
        root["name"] = "gaussian_likelihood"
        write_poles(root.create_group("observable"), truth)
        write_matrix(root.create_group("covariance"), truth, truth.covariance)
        write_matrix(root.create_group("window"), truth, window, theory)
    return path


def csv(path, frame, **options):
    frame.to_csv(path, **options)
    return path


def named(t):
    return {"s": t.s} | {f"xi{ell}": pole for ell, pole in zip(t.ells, t.poles, strict=True)}


# Each takes a Truth and a folder, and returns what a user would give as `data`.
TEXT_DATA = {
    "file per multipole": lambda t, d: [
        table(d / f"{'abc'[ell // 2]}.dat", [t.s, xi, error], f"the {POLES[ell]}\ns xi err_xi")
        for ell, xi, error in zip(t.ells, t.poles, t.errors, strict=True)
    ],
    "file per multipole, named and reversed": lambda t, d: [
        table(d / f"xi_{POLES[ell]}.txt", [t.s, xi], f"s {POLES[ell]}")
        for ell, xi in zip(t.ells, t.poles, strict=True)
    ][::-1],
    "wide": lambda t, d: table(d / "xi.txt", [t.s, *t.poles], "s " + names("xiL", t)),
    "wide, no header": lambda t, d: table(d / "xi.txt", [t.s, *t.poles]),
    "wide, errors between": lambda t, d: table(
        d / "xi.txt", [t.s, *interleaved(t)], "r " + names("xi_L sigma_L", t)
    ),
    "wide, errors between, no header": lambda t, d: table(d / "xi.txt", [t.s, *interleaved(t)]),
    "wide, errors after, no header": lambda t, d: table(d / "xi.txt", [t.s, *t.poles, *t.errors]),
    "wide, with edges": lambda t, d: table(
        d / "xi.txt", [*t.pairs.T, *t.poles], "s_min s_max " + names("xiL", t)
    ),
    "wide, with edges, no header": lambda t, d: table(d / "xi.txt", [*t.pairs.T, *t.poles]),
    "wide, from pandas": lambda t, d: csv(d / "xi.csv", pd.DataFrame(named(t))),
    "stacked": lambda t, d: table(d / "xi.txt", [t.flat_s, t.values, t.errors.ravel()]),
    "stacked with ell": lambda t, d: table(
        d / "xi.txt", [t.flat_ell, t.flat_s, t.values], "ell s xi"
    ),
    "stacked with ell second, no header": lambda t, d: table(
        d / "xi.txt", [t.flat_s, t.flat_ell, t.values] if t.ells[1:] else [t.s, t.values]
    ),
    "space ell scale": lambda t, d: table(
        d / "xi.txt", [*with_spectrum(t), np.r_[9e4, 8e4, 7e4, t.values]]
    ),
    "ecsv": lambda t, d: ecsv(
        d / "xi.ecsv", space=1, ell=t.flat_ell, scale=t.flat_s, correlation=t.values
    ),
    "pycorr": lambda t, d: table(
        d / "xipoles.txt",
        [t.s, t.weighted_s, *t.poles, *(1.2 * t.errors)],
        f"mode = smu\nautocorr = True\nsmid savg {names('corrL(s)', t)} {names('stdL(s)', t)}",
    ),
    "pycorr, no header": lambda t, d: table(d / "xi.txt", [t.s, t.weighted_s, *t.poles]),
}
BINARY_DATA = {
    "lsstypes": lambda t, d: lsstypes(d / "poles.h5", t),
    "npy": lambda t, d: saved(d / "xi.npy", np.column_stack([t.s, *t.poles])),
    "npy of rows": lambda t, d: saved(d / "xi.npy", np.vstack([t.s, t.poles])),
    "npy with fields": lambda t, d: saved(d / "xi.npy", pd.DataFrame(named(t)).to_records()),
    "npz by multipole": lambda t, d: saved(d / "xi.npz", **named(t)),
    "npz with ells": lambda t, d: saved(d / "xi.npz", edges=t.edges, ells=t.ells, xi=t.poles),
    "npz flat": lambda t, d: saved(d / "xi.npz", s=t.flat_s, ell=t.flat_ell, xi=t.values),
}
PYTHON_DATA = {
    "text of rows": lambda t, d: table(d / "xi.txt", np.column_stack([t.s, *t.poles])),
    "array": lambda t, d: np.column_stack([t.s, *t.poles]),
    "nested lists": lambda t, d: np.column_stack([t.s, *t.poles]).tolist(),
    "columns": lambda t, d: (t.s, *t.poles),
    "s and poles": lambda t, d: (t.s, t.poles),
    "s and flat values": lambda t, d: (t.s, t.values),
    "tables": lambda t, d: [np.column_stack([t.s, pole]) for pole in t.poles],
    "mapping": lambda t, d: named(t),
    "mapping by ell": lambda t, d: {"s": t.s, **dict(zip(t.ells, t.poles, strict=True))},
    "mapping of values": lambda t, d: {"s": t.s, "ells": t.ells, "values": t.values},
    "data frame": lambda t, d: pd.DataFrame(named(t)),
}
DATA = TEXT_DATA | BINARY_DATA | PYTHON_DATA


def long_list(path, matrix, coordinates, header="", part=np.ones_like, by_side=False):
    i, j = np.nonzero(part(np.ones_like(matrix)))
    if by_side:
        columns = [values[side] for side in (i, j) for values in coordinates]
    else:
        columns = [values[side] for values in coordinates for side in (i, j)]
    return table(path, [*columns, matrix[i, j]], header, fmt="%.17g")


def index(t, first=0):
    return first + np.arange(t.poles.size)


def by_separation(t):
    order = np.argsort(t.flat_s, kind="stable")
    return t.covariance[order][:, order]


def beside_spectrum(t):
    matrix = 1e7 * np.eye(t.poles.size + 3)
    matrix[3:, 3:] = t.covariance
    return matrix


def rascalc_name(t):
    ells, width = "".join(map(str, t.ells)), t.edges[1] - t.edges[0]
    return f"xi{ells}_LRG_z0.4-0.6_lin{width:g}_s{t.edges[0]:g}-{t.edges[-1]:g}_cov_RascalC.txt"


TEXT_WITH_COORDINATES = {
    "list by coordinates": lambda t, d: long_list(
        d / "cov.txt", t.covariance, [t.flat_ell, t.flat_s], "ell_i ell_j s_i s_j cov"
    ),
    "list by coordinates, triangle, no header": lambda t, d: long_list(
        d / "cov.txt", t.covariance, [t.flat_ell, t.flat_s], part=np.triu, by_side=True
    ),
    "list by index and separation": lambda t, d: long_list(
        d / "cov.txt", t.covariance, [index(t), t.flat_s]
    ),
    "list by pair-weighted separation": lambda t, d: long_list(
        d / "cov.txt", t.covariance, [t.flat_ell, np.tile(t.weighted_s, len(t.ells))]
    ),
    "list with P(k)": lambda t, d: long_list(
        d / "cov.txt", beside_spectrum(t), with_spectrum(t), by_side=True
    ),
    "list of the inverse": lambda t, d: long_list(
        d / "c.txt", np.linalg.inv(t.covariance), [t.flat_ell, t.flat_s], "l1 l2 s1 s2 Cov^-1_ij"
    ),
    "rascalc text": lambda t, d: table(d / rascalc_name(t), t.covariance, "shot_noise = 1.0"),
}
WITH_COORDINATES = TEXT_WITH_COORDINATES | {
    "lsstypes": lambda t, d: lsstypes(d / "cov.h5", t, t.covariance),
    "npz with bins": lambda t, d: saved(d / "cov.npz", s=t.s, ells=t.ells, cov=t.covariance),
}
TEXT_WITHOUT_COORDINATES = {
    "square": lambda t, d: table(d / "cov.txt", t.covariance),
    "square, from pandas": lambda t, d: csv(d / "cov.csv", pd.DataFrame(t.covariance)),
    "list from 0": lambda t, d: long_list(d / "cov.txt", t.covariance, [index(t)]),
    "list from 1": lambda t, d: long_list(d / "cov.txt", t.covariance, [index(t, 1)], "i j C_ij"),
    "upper list": lambda t, d: long_list(d / "cov.txt", t.covariance, [index(t)], part=np.triu),
    "lower list": lambda t, d: long_list(d / "cov.txt", t.covariance, [index(t, 1)], part=np.tril),
}
WITHOUT_COORDINATES = TEXT_WITHOUT_COORDINATES | {
    "npy": lambda t, d: saved(d / "cov.npy", t.covariance),
    "npz": lambda t, d: saved(d / "cov.npz", arr_0=t.covariance),
    "npz of the inverse": lambda t, d: saved(d / "c.npz", precision=np.linalg.inv(t.covariance)),
    "rascalc npz": lambda t, d: saved(
        d / "results.npz", full_theory_covariance=by_separation(t), shot_noise_rescaling=1.0
    ),
    "array": lambda t, d: t.covariance,
}
TEXT_COVARIANCES = TEXT_WITH_COORDINATES | TEXT_WITHOUT_COORDINATES
COVARIANCES = WITH_COORDINATES | WITHOUT_COORDINATES
