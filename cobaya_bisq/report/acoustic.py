"""The figures of a BAO paper: the dilations, the feature itself, and the profile of χ²."""

from matplotlib.figure import Figure

from cobaya_bisq.analysis.wiggles import acoustic_feature, chi2_profile
from cobaya_bisq.errors import BisqError
from cobaya_bisq.model.parameters import PARAMETERS
from cobaya_bisq.observables import OBSERVABLES
from cobaya_bisq.report.contours import Cloud, draw_contours, legend_lines
from cobaya_bisq.report.figures import Results, Series, series_of

DILATIONS = ("alpha_perp", "alpha_par")


def has_dilations(series: Series) -> bool:
    return series.tracer.is_lead and series.summary.constraints.keys() >= {*DILATIONS}


def has_wiggles(series: Series) -> bool:
    """Whether the model describes its data, with a feature or without one."""
    return series.has_data and series.has_curves and series.tracer.has("r_d")


def dilation_figure(results: Results) -> Figure:
    """The 68% and 95% contours of α∥ and α⊥."""
    every = [series for series in series_of(results) if has_dilations(series)]
    if not every:
        raise BisqError("These results quote no α∥ and α⊥, which need a quadrupole and `fiducial`.")
    figure = Figure(figsize=(6.4, 4.6), layout="constrained")
    axes = figure.subplots()
    clouds = []
    for series in every:
        columns = {base: series.tracer.name(base) for base in DILATIONS}
        samples = series.result.getdist(columns, columns)
        clouds.append(Cloud(samples, series.colour, series.label))
    draw_contours(axes, clouds, *DILATIONS)
    fiducial = axes.plot(1, 1, "k+", ms=10, label="fiducial")
    axes.set_xlabel(f"${PARAMETERS['alpha_perp'].latex}$")
    axes.set_ylabel(f"${PARAMETERS['alpha_par'].latex}$")
    figure.legend(
        handles=legend_lines(clouds) + fiducial,
        frameon=False,
        loc="outside right upper",
        fontsize=9,
    )
    return figure


def feature_figure(results: Results) -> Figure:
    """For each sample and multipole, the data and the best fit with the smooth part taken out."""
    features = [(s, acoustic_feature(s.result, s.tracer)) for s in _with_wiggles(results)]
    rows = [(s, f, key) for s, f in features for key in f.measurement.points.statistics]
    columns = max(len(feature.measurement.ells) for _, feature in features)
    figure = Figure(figsize=(5 * columns, 2.7 * len(rows)), layout="constrained")
    grid = figure.add_gridspec(len(rows), columns)
    for row, (series, (m, data, best), key) in enumerate(rows):
        observable = OBSERVABLES[key.observable]
        multipoles = [(k[2], part) for k, part in m.points.multipoles.items() if k[:2] == key]
        for column, (ell, part) in enumerate(multipoles):
            axes, x = figure.add_subplot(grid[row, column]), m.points.centre[part]
            weight = x**observable.plotted_power
            axes.axhline(0, color="0.7", lw=0.8)
            axes.errorbar(x, weight * data[part], weight * m.errors[part], fmt="k.", lw=0.8)
            axes.plot(x, weight * best[part], color=series.colour)
            label = observable.y_label.format(ell=ell, delta=r"\Delta ")
            axes.set(xlabel=observable.x_label, ylabel=label)
            axes.set_title(series.label * (not column), fontsize=10, loc="left")
    return figure


def profile_figure(results: Results) -> Figure:
    """Δχ² against α_iso with and without wiggles, or against r_d where there is no `fiducial`."""
    every = [series for series in _with_wiggles(results) if series.tracer.is_lead]
    has_alpha = all(series.tracer.options.fiducial for series in every)
    figure = Figure(figsize=(7, 4.2), layout="constrained")
    axes = figure.subplots()
    for series in every:
        r_d, wiggly, smooth = chi2_profile(series.result, series.tracer)
        x = series.tracer.horizon / r_d if has_alpha and series.tracer.horizon else r_d
        axes.plot(x, wiggly - wiggly.min(), color=series.colour, label=series.label)
        axes.plot(x, smooth - wiggly.min(), "--", color=series.colour)
    axes.plot([], [], "k--", label="no wiggles")
    axes.set_ylim(bottom=0)
    top = axes.get_ylim()[1] ** 0.5
    levels = range(1 + int(top) // 4, int(top) + 1, 1 + int(top) // 10)
    axes.secondary_yaxis("right").set_yticks([n**2 for n in levels], [f"{n}²" for n in levels])
    axes.margins(x=0)
    unit = r" [$h^{-1}$Mpc]" * (not has_alpha)
    axes.set_xlabel(f"${PARAMETERS['alpha_iso' if has_alpha else 'r_d'].latex}${unit}")
    axes.set_ylabel(r"$\Delta\chi^2$")
    figure.legend(frameon=False, loc="outside right upper", fontsize=9)
    return figure


def _with_wiggles(results: Results) -> list[Series]:
    if not (every := [series for series in series_of(results) if has_wiggles(series)]):
        raise BisqError("These results have no feature to draw. Their `problems` say why.")
    return every
