"""Figures, tables and an HTML page from results.

correlation_figure([fit("boss.yaml"), Chain("chains/eboss")]).savefig("xi.pdf")
"""

from cobaya_bisq.analysis.diagnostics import summarise
from cobaya_bisq.report.acoustic import dilation_figure, feature_figure, profile_figure
from cobaya_bisq.report.cosmology import cosmology_figure, distance_figure
from cobaya_bisq.report.figures import (
    correlation_figure,
    departure_figure,
    fit_figure,
    modes_figure,
    triangle_figure,
)
from cobaya_bisq.report.page import write_report
from cobaya_bisq.result.chain import Chain

__all__ = [
    "Chain",
    "correlation_figure",
    "cosmology_figure",
    "departure_figure",
    "dilation_figure",
    "distance_figure",
    "feature_figure",
    "fit_figure",
    "modes_figure",
    "profile_figure",
    "summarise",
    "triangle_figure",
    "write_report",
]
