"""Reading measurements and covariances as surveys publish them and people save them."""

from cobaya_bisq.measurement.model import Measurement, Window
from cobaya_bisq.measurement.options import ReadOptions
from cobaya_bisq.measurement.sources import absolute, input_files

__all__ = ["Measurement", "ReadOptions", "Window", "absolute", "input_files"]
