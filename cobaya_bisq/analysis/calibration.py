"""Whether the errors that a fit quotes hold over many mocks, and how typical the data are."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from cobaya_bisq.analysis.campaign import JUDGED, Campaign
from cobaya_bisq.analysis.mock_fits import Row, medians_and_errors, row_of
from cobaya_bisq.arrays import Array
from cobaya_bisq.checks import THRESHOLD
from cobaya_bisq.model.options import prefixed
from cobaya_bisq.result.result import Result

_RULERS = ("alpha_iso", "alpha_perp", "r_d", "r_lp")  # the first that a sample has stands for its α


class Statistics(NamedTuple):
    """One parameter, over the mocks with a detection. Without a truth, their mean stands in."""

    detections: int
    truth_is_known: bool
    bias: float
    bias_error: float
    scatter: float
    typical_error: float
    pull_mean: float
    pull_std: float
    coverage_68: float
    coverage_95: float


class Distribution(NamedTuple):
    """Something that each mock has, and the data's own."""

    mocks: Array
    data: float

    @property
    def share_below(self) -> float:
        return float(np.mean(self.mocks < self.data))


@dataclass(frozen=True, eq=False)
class Calibration:
    """The `rows` of the mocks with the `truths` of each, and the row of the `data`.

    `judged` gives the prefix of a sample of each parameter, and `rulers` each sample's α.
    """

    rows: Sequence[Row]
    truths: Sequence[Mapping[str, float]]
    judged: Mapping[str, str]
    rulers: Mapping[str, str]
    data: Row | None = None
    threshold: float = THRESHOLD
    remarks: Sequence[str] = ()

    @classmethod
    def of(cls, campaign: Campaign) -> Self:
        spec, known = campaign.configuration, campaign.quantities
        judged = {t.name(base): t.prefix for t in spec.tracers for base in JUDGED}
        rulers = {
            t.prefix: next(n for n in map(t.name, _RULERS) if n in known) for t in spec.tracers
        }
        return cls(
            campaign.rows,
            [mock.truth for mock in campaign.mocks],
            {name: prefix for name, prefix in judged.items() if name in known},
            rulers,
            row_of(Result.draw(spec, threshold=campaign.threshold)),
            campaign.threshold,
            [campaign.method, *spec.remarks],
        )

    @cached_property
    def names(self) -> list[str]:
        """The parameters that some detection has."""
        return [name for name in self.judged if self._having(name)]

    def quantiles(self, name: str) -> Array:
        """A parameter's five in each mock with a detection, in a row each."""
        return np.transpose([self.rows[index][name] for index in self._having(name)])

    def true_values(self, name: str) -> Array:
        mean = self.quantiles(name)[2].mean()
        return np.array([self.truths[index].get(name, mean) for index in self._having(name)])

    def pulls(self, name: str) -> Array:
        medians, errors = medians_and_errors([self.rows[i] for i in self._having(name)], name)
        return (medians - self.true_values(name)) / errors

    def statistics(self, name: str) -> Statistics:
        truths, pulls, quantiles = self.true_values(name), self.pulls(name), self.quantiles(name)
        offsets = quantiles[2] - truths
        coverage = [
            np.mean((quantiles[n] <= truths) & (truths <= quantiles[4 - n])) for n in (1, 0)
        ]
        figures = [offsets.mean(), offsets.std() / np.sqrt(len(offsets)), offsets.std()]
        figures += [
            np.median(quantiles[3] - quantiles[1]) / 2,
            pulls.mean(),
            pulls.std(),
            *coverage,
        ]
        return Statistics(len(offsets), name in self.truths[0], *map(float, figures))

    @cached_property
    def distributions(self) -> dict[str, Distribution]:
        """Of each sample's α, its error, its χ² and its detection, over all mocks.

        Mocks with truths of their own say nothing of how typical an α is.
        """
        rows, distributions = [*self.rows, self.data] if self.data else [], {}
        for prefix, ruler in self.rulers.items() if rows else ():
            medians, errors = medians_and_errors(rows, ruler)
            has_one_truth = all(truth == self.truths[0] for truth in self.truths)
            columns = ({ruler: medians} if has_one_truth else {}) | {f"{ruler}_error": errors}
            for name in (prefixed(prefix, base) for base in ("chi2", "significance")):
                columns[name] = np.array([row[name] for row in rows])
            for name, column in columns.items():
                mocks, data = column[:-1], float(column[-1])
                if np.isfinite(data) and np.isfinite(mocks).any():
                    distributions[name] = Distribution(mocks[np.isfinite(mocks)], data)
        return distributions

    def summary(self) -> dict[str, Any]:
        def of_samples(name: str) -> list[Any]:
            return [row.get(prefixed(prefix, name)) for row in self.rows for prefix in self.rulers]

        is_detected = np.array(of_samples("significance")) >= self.threshold
        problems = [
            p for p, is_kept in zip(of_samples("problems"), is_detected, strict=True) if is_kept
        ]
        shapes = [p_value < 0.05 for p_value in of_samples("shape_p_value") if p_value is not None]
        return {
            "mocks": len(self.rows),
            "remarks": [*self.remarks],
            "not_converged": sum("unconverged" in row["problems"] for row in self.rows),
            "threshold": self.threshold,
            "share_detected": float(is_detected.mean()),
            "share_of_draws_without_feature": float(np.mean(of_samples("without_feature"))),
            "share_with_shape_p_below_0.05": float(np.mean(shapes)) if shapes else None,
            "problems_of_detections": dict(Counter(name for names in problems for name in names)),
            "detections_with_a_problem": sum(map(bool, problems)),
            "parameters": {name: self.statistics(name)._asdict() for name in self.names},
            "data": {
                name: {"value": each.data, "share_of_mocks_below": each.share_below}
                for name, each in self.distributions.items()
            },
        }

    def __str__(self) -> str:
        summary = self.summary()
        lines = [
            *self.remarks,
            f"{summary['mocks']} mocks, of which {summary['not_converged']} did not converge. "
            f"{summary['share_detected']:.1%} are detections at {self.threshold:g}σ, and "
            f"{summary['share_of_draws_without_feature']:.1%} of all draws have no feature.",
        ]
        if (share := summary["share_with_shape_p_below_0.05"]) is not None:
            lines.append(f"The shape test gives p < 0.05 in {share:.1%} of all.")
        if problems := summary["problems_of_detections"]:
            counts = ", ".join(f"{name} in {count}" for name, count in problems.items())
            lines.append(
                f"{summary['detections_with_a_problem']} detections have a problem: {counts}."
            )
        for name in self.names:
            s = self.statistics(name)
            bias = f"bias {s.bias:+.3g} ± {s.bias_error:.2g} ({s.bias / s.typical_error:+.2f}σ)"
            lines += [
                f"{name}, in {s.detections} detections: "
                + (bias if s.truth_is_known else "truth unknown"),
                f"  scatter {s.scatter:.3g} for a typical error of {s.typical_error:.3g}; "
                f"pulls {s.pull_mean:+.2f} ± {s.pull_std:.2f}",
                f"  coverage {s.coverage_68:.1%} for {_expected(0.6827, s.detections)}, "
                f"and {s.coverage_95:.1%} for {_expected(0.95, s.detections)}",
            ]
        for name, each in self.distributions.items():
            lines.append(
                f"The data's {name} is {each.data:.4g}, above {each.share_below:.0%} of mocks."
            )
        return "\n".join(lines)

    def figure(self) -> Any:
        """The distributions with the data marked, and then each parameter's pulls."""
        from matplotlib.figure import Figure

        distributions = self.distributions
        count = len(distributions) + len(self.names)
        columns, rows = min(count, 4), -(-count // 4)
        figure = Figure(figsize=(3.4 * columns, 3.1 * rows), layout="constrained")
        panels = (figure.add_subplot(rows, columns, n + 1) for n in range(count))
        for (name, each), axes in zip(distributions.items(), panels, strict=False):
            axes.hist(each.mocks, bins=int(np.clip(len(each.mocks) ** 0.5, 5, 30)), color="0.6")
            axes.axvline(each.data, color="#D55E00", linewidth=2)
            axes.set(xlabel=name, ylabel="mocks")
            axes.set_title(
                f"the data lie above {each.share_below:.0%}", fontsize=9, color="#D55E00"
            )
            axes.locator_params(axis="x", nbins=5)
        for name, axes in zip(self.names, panels, strict=True):
            pulls, statistics = self.pulls(name), self.statistics(name)
            reach = max(4, np.ceil(np.abs(pulls).max()))
            axes.hist(pulls, int(4 * reach), range=(-reach, reach), density=True, alpha=0.7)
            x = np.linspace(-reach, reach, 200)
            axes.plot(x, np.exp(-(x**2) / 2) / np.sqrt(2 * np.pi), "k")
            axes.set_xlabel(
                f"{name}: (fit − {'truth' if statistics.truth_is_known else 'mean'}) / error"
            )
            axes.set_title(
                f"pulls {statistics.pull_mean:+.2f} ± {statistics.pull_std:.2f}, "
                f"coverage {statistics.coverage_68:.0%} and {statistics.coverage_95:.0%}",
                fontsize=9,
            )
        return figure

    def _having(self, name: str) -> list[int]:
        """The mocks that have this parameter, and a detection in its sample."""
        significance = prefixed(self.judged[name], "significance")
        rows = enumerate(self.rows)
        return [index for index, row in rows if row[significance] >= self.threshold and row[name]]


def _expected(level: float, count: int) -> str:
    return f"{level:.1%} ± {np.sqrt(level * (1 - level) / count):.1%}"
