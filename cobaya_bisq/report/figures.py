"""The report's figures. Each takes one result or several, and returns a Matplotlib figure."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import wraps
from typing import Concatenate, NamedTuple, ParamSpec

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cobaya_bisq.analysis.curves import (
    View,
    departure,
    fitted_data,
    fitted_separations,
    linear_correlation,
    views_of,
)
from cobaya_bisq.analysis.diagnostics import measured_modes
from cobaya_bisq.arrays import Array, Indices
from cobaya_bisq.checks.policy import CURVES
from cobaya_bisq.errors import BisqError
from cobaya_bisq.files import stamped
from cobaya_bisq.measurement import Measurement
from cobaya_bisq.model.parameters import PARAMETERS, flag_of
from cobaya_bisq.model.tracer import Tracer
from cobaya_bisq.observables import Observable, observable_of
from cobaya_bisq.report.contours import MOST_FILLED, Cloud, triangle
from cobaya_bisq.result.findings import Summary
from cobaya_bisq.result.result import Result
from cobaya_bisq.result.sampled import Constraint
from cobaya_bisq.result.tables import blinding_of, columns_of

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
TRIANGLE = ("r_lp", "r_d", "alpha_ap", "amplitude", "beta", "sigma", "f_sigma8")
_MARKERS = [("r_dip", "dip", "v"), ("r_lp", "linear point", "o"), ("r_peak", "peak", "^")]
_MOST_BARS = 12
_UNIT = r"[$h^{-1}$Mpc]"
_SQUARED = r"[$h^{-2}$Mpc$^2$]"

Results = Result | Sequence[Result]
_Rest = ParamSpec("_Rest")
_Drawing = Callable[Concatenate[Results, _Rest], Figure]


class Series(NamedTuple):
    """One tracer of one result."""

    result: Result
    tracer: Tracer
    name: str
    colour: str

    @property
    def summary(self) -> Summary:
        return self.result.summaries[self.tracer.prefix]

    @property
    def has_curves(self) -> bool:
        return not self.summary.policy.withholds(CURVES)

    @property
    def has_data(self) -> bool:
        return self.tracer.prefix in self.result.configuration.posterior.tracers

    @property
    def label(self) -> str:
        return plain(self.name)

    @property
    def view(self) -> View | None:
        """That of its shape, if it stands for it."""
        views = views_of(self.result.configuration.tracers)
        return next((view for view in views if view.tracer is self.tracer), None)


def plain(name: str) -> str:
    """A name, such that Matplotlib neither typesets it nor hides it from a legend."""
    return " " * name.startswith("_") + name.replace("$", r"\$")


def listed(results: Results) -> Sequence[Result]:
    return [results] if isinstance(results, Result) else results


def says_if_blinded(draw: _Drawing[_Rest]) -> _Drawing[_Rest]:
    @wraps(draw)
    def stamping(results: Results, *args: _Rest.args, **kwargs: _Rest.kwargs) -> Figure:
        blinding = blinding_of(listed(results))
        return stamped(draw(results, *args, **kwargs), blinding)

    return stamping


class NothingToDraw(BisqError):
    """A report leaves such a figure out."""

    def __init__(self, subject: str) -> None:
        super().__init__(f"These results have no {subject} to draw. Any `problems` say why.")


def series_of(results: Results, subject: str, has_it: Callable[[Series], object]) -> list[Series]:
    """The tracers that have this subject, each in the colour that it has in every figure."""
    results = listed(results)
    tracers = [(result, tracer) for result in results for tracer in result.configuration.tracers]
    named = zip(tracers, columns_of(results), itertools.cycle(COLOURS), strict=False)
    every = (Series(result, tracer, name, colour) for (result, tracer), name, colour in named)
    if not (chosen := [*filter(has_it, every)]):
        raise NothingToDraw(subject)
    return chosen


def _views(
    results: Results, subject: str, has_it: Callable[[Series], object]
) -> dict[Series, View]:
    """The shapes that have this subject. A common one is named after its result."""
    views = {}
    for series in series_of(results, subject, lambda s: s.view and has_it(s)):
        view = series.view
        assert view is not None
        name = series.name.removesuffix(f"({series.tracer.prefix})") + f"({view.name or 'shared'})"
        views[series._replace(name=name) if view.is_common else series] = view
    return views


def multipole_panels(
    figure: Figure, heights: Sequence[float], measured: Mapping[Series, Measurement]
) -> Iterator[tuple[list[Axes], Series, Indices, Observable]]:
    """A titled row for each observable of each sample, with a stack of axes for each multipole."""
    keys = [(series, key) for series, m in measured.items() for key in m.points.statistics]
    columns = max(len(measurement.ells) for measurement in measured.values())
    figure.set_size_inches(5 * columns, sum(heights) * len(keys))
    depth = len(heights)
    grid = figure.add_gridspec(depth * len(keys), columns, height_ratios=[*heights] * len(keys))
    for row, (series, key) in enumerate(keys):
        multipoles = measured[series].points.multipoles
        for column, ell in enumerate(held[2] for held in multipoles if held[:2] == key):
            stack = [figure.add_subplot(grid[depth * row + k, column]) for k in range(depth)]
            stack[0].set_title("" if column else series.label, fontsize=10, loc="left")
            for axes in stack[:-1]:
                axes.sharex(stack[-1])
                axes.tick_params(labelbottom=False)
            rows = multipoles[*key, ell]
            yield stack, series, rows, observable_of(measured[series].points[rows])


@says_if_blinded
def triangle_figure(results: Results, names: Sequence[str] = TRIANGLE) -> Figure:
    """A triangle of what may be quoted. Samples overlay, so give `names` no prefix."""
    every = series_of(results, "value", lambda s: s.summary.constraints.keys() & names)
    # A sample without a detection would set the axes, and shrink all others to dots.
    every, clouds = [series for series in every if series.summary.detected] or every, []
    for series in every:
        result, tracer = series.result, series.tracer
        columns = {base: tracer.name(base) for base in names if base in series.summary.constraints}
        flags = [tracer.name(flag) for base in columns if (flag := flag_of(base))]
        rows = (result.rows[flags] > 0).all(axis=1).to_numpy()
        labels = {
            base: PARAMETERS[base].latex + r"\,[h^{-1}\mathrm{Mpc}]" * bool(PARAMETERS[base].unit)
            for base in columns
        }
        clouds.append(Cloud(result.getdist(columns, labels, rows), series.colour, series.label))
    return triangle(clouds, names)


@says_if_blinded
def fit_figure(results: Results) -> Figure:
    """For each sample and multipole: the data, the best fit, its 68% band, and the residuals."""
    every = series_of(results, "data", lambda series: series.has_data)
    fits, figure = {s: fitted_data(s.result, s.tracer) for s in every}, Figure(layout="constrained")
    measured = {series: fit.measurement for series, fit in fits.items()}
    for (top, bottom), series, rows, observable in multipole_panels(figure, (3, 1), measured):
        m, best, draws = fits[series]
        x, values, errors = m.points.centre[rows], m.values[rows], m.errors[rows]
        weight, pulls = x**observable.plotted_power, (values - best[rows]) / errors
        top.errorbar(x, weight * values, weight * errors, fmt="k.", lw=0.8)
        top.plot(x, weight * best[rows], color=series.colour)
        if series.has_curves:
            band(top, x, weight * draws[:, rows], 68, series.colour)
        top.set_ylabel(observable.axis_label(m.points[rows]))
        bottom.axhspan(-1, 1, color="0.9")
        bottom.plot(x, pulls, "k.")
        reach = max(3, 1.15 * np.abs(pulls).max())
        bottom.set(xlabel=observable.x_label, ylabel=r"residual / $\sigma$", ylim=(-reach, reach))
    return figure


@says_if_blinded
def correlation_figure(results: Results) -> Figure:
    """r²ξ_lin of each shape, with its dip, linear point and peak where detected."""
    views = _views(results, "curve", lambda series: series.has_curves)
    every = [*views]
    groups = [every] if len(every) <= MOST_FILLED else [[series] for series in every]
    height = 4.4 if len(groups) == 1 else 1 + 1.8 * len(groups)
    figure = Figure(figsize=(7, height), layout="constrained")
    panels = figure.subplots(len(groups), sharex=True, squeeze=False)[:, 0]
    for group, axes in zip(groups, panels, strict=True):
        for series in group:
            _correlation(axes, series, views[series])
        axes.axhline(0, color="0.7", lw=0.8, zorder=0)
        axes.set_ylabel(rf"$r^2\xi_\mathrm{{lin}}$ {_SQUARED}")
        axes.margins(x=0)
    whose = (
        "fiducial"
        if all(v.tracer.horizon and not v.is_common for v in views.values())
        else "its own"
    )
    for group, axes in zip(groups, panels, strict=True):
        label = rf"reference shape at {whose} $r_\mathrm{{d}}$" if group is groups[-1] else None
        _reference(axes, views[group[0]], label)
    for _, name, marker in _MARKERS:
        axes.plot([], [], marker, color="w", mec="k", label=name)
    axes.set_xlabel(f"$r$ {_UNIT}")
    figure.legend(frameon=False, loc="outside upper center", ncols=3, fontsize=9)
    return figure


def _correlation(axes: Axes, series: Series, view: View) -> None:
    s = _fitted_range(series)
    curves = s**2 * linear_correlation(series.result, view, s)
    known = np.isfinite(curves).all(axis=0)
    s, curves = s[known], curves[:, known]
    median = np.median(curves, axis=0)
    at = rf", at $r_\mathrm{{d}}$ = {view.tracer.r_drag:.1f}" * view.is_common
    axes.plot(s, median, color=series.colour, label=series.label + at)
    for level in (68, 95):
        band(axes, s, curves, level, series.colour)
    for base, _, marker in _MARKERS:
        if scale := _scale(series, view, base):
            height = np.interp(scale.median, s, median)
            axes.errorbar(scale.median, height, xerr=scale.width, color="k", lw=1)
            axes.plot(scale.median, height, marker, color=series.colour, mec="k", zorder=5)


def _scale(series: Series, view: View, base: str) -> Constraint | None:
    """In the view's coordinates, if any sample of its shape may quote it."""
    result, tracer = series.result, view.tracer
    if not view.is_common:
        return series.summary.constraints.get(base)
    sharing = [s for s in result.summaries.values() if s.tracer.shape is tracer.shape]
    if not any(base in summary.constraints for summary in sharing):
        return None
    rows = result.columns
    values = rows[tracer.name(base)] * tracer.dilation(result.configuration.inputs_at(rows))
    weights = rows["weight"] * rows[tracer.name("has_feature")]
    return Constraint.of(values, weights, result.convergence)


def _reference(axes: Axes, view: View, label: str | None) -> None:
    """Draw the reference cosmology's shape, if the basis has one."""
    basis, horizon = view.tracer.shape.prior.basis, not view.is_common and view.tracer.horizon
    if reference := basis.reference:
        q = reference.r_drag / (horizon or reference.r_drag)
        s = np.linspace(*axes.get_xlim(), 200).clip(*np.divide(basis.r_range, q))
        axes.plot(
            s, s**2 * (reference.weights[: basis.size] @ basis(q * s)), "k--", lw=1, label=label
        )


@says_if_blinded
def departure_figure(results: Results) -> Figure:
    """Where the recovered ξ_lin departs from the reference cosmology's, at the same r_d."""
    every = _views(results, "free shape", lambda s: s.has_curves and s.tracer.shape.is_free)
    figure = Figure(figsize=(7, 0.8 + 1.9 * len(every)), layout="constrained")
    panels = figure.subplots(len(every), sharex=True, squeeze=False)[:, 0]
    for series, axes in zip(every, panels, strict=True):
        s = _fitted_range(series)
        curves = s**2 * departure(series.result, every[series], s)
        for level in (68, 95):
            band(axes, s, curves, level, series.colour)
        axes.plot(s, np.median(curves, axis=0), color=series.colour)
        axes.axhline(0, color="k", lw=0.8, ls="--")
        p_value = series.summary.shape_p_value
        axes.set_title(
            series.label + f": shape p = {p_value or 0:.2g}" * (p_value is not None), fontsize=10
        )
        axes.set(ylabel=rf"$r^2\Delta\xi_\mathrm{{lin}}$ {_SQUARED}", xlim=(s[0], s[-1]))
    panels[-1].set_xlabel(f"$r$ {_UNIT}")
    return figure


@says_if_blinded
def modes_figure(results: Results, count: int = 4) -> Figure:
    """The shapes that the data measure, each drawn at the size of its 1σ error."""
    every = _views(results, "modes", lambda s: s.has_data and not s.tracer.shape.is_cosmological)
    figure = Figure(figsize=(10, 3.4 * len(every)), layout="constrained")
    panels = figure.subplots(len(every), 2, squeeze=False, width_ratios=[3, 2])
    for series, (shapes, bars) in zip(every, panels, strict=True):
        modes = measured_modes(series.result.configuration.posterior, series.tracer.prefix)
        basis = series.tracer.shape.prior.basis
        r = _fitted_range(series).clip(*basis.r_range)
        for index, weights in enumerate(modes.weights[:count]):
            curve = r**2 * (weights @ basis(r))
            shapes.plot(r, curve, color=COLOURS[index % len(COLOURS)], label=f"mode {index}")
        shapes.set(xlabel=f"$r$ {_UNIT}", ylabel=rf"$r^2\xi$ per $1\sigma$ {_SQUARED}")
        shapes.set_title(series.label, fontsize=10)
        shapes.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
        order = np.arange(min(len(modes.weights), _MOST_BARS))
        bars.bar(order, modes.signal_to_noise[order], color="0.6", label="in the data")
        bars.plot(order, modes.prior_width[order], "k_", ms=12, label="width of the prior")
        bars.axhline(1, color="k", lw=0.8, ls=":")
        bars.set(xlabel="mode", ylabel="signal to noise", yscale="log", xticks=order)
        bars.set_ylim(bottom=0.01)
        bars.yaxis.set_major_formatter("{x:g}")
        bars.minorticks_off()
        bars.legend(frameon=False, loc="lower left", bbox_to_anchor=(0, 1), ncols=2, fontsize=9)
    return figure


def _fitted_range(series: Series) -> Array:
    edges = fitted_separations(series.result, series.tracer).edges
    return np.linspace(edges.min(), edges.max(), 201)


def band(axes: Axes, x: Array, draws: Array, level: float, colour: str) -> None:
    low, high = np.percentile(draws, [50 - level / 2, 50 + level / 2], axis=0)
    axes.fill_between(x, low, high, color=colour, alpha=0.2, lw=0)
