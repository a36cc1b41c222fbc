"""Figures, tables and an HTML page from chains.

chain = Chain("chains/boss")
correlation_figure([chain]).savefig("xi.pdf")
"""

from cobaya_bisq.analysis.chain import Chain
from cobaya_bisq.analysis.summary import summarise
from cobaya_bisq.report.figures import (
    correlation_figure,
    fit_figure,
    modes_figure,
    triangle_figure,
)
from cobaya_bisq.report.page import write_report

__all__ = [
    "Chain",
    "correlation_figure",
    "fit_figure",
    "modes_figure",
    "summarise",
    "triangle_figure",
    "write_report",
]
