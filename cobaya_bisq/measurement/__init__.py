"""Reading measurements and covariances as surveys publish them and people save them.

`containers` opens a source. `vectors` and `matrices` hand it to the reader of its format, which
returns the `parts`. `placing` and `matching` line the two up, `plausibility` looks for what is
well-formed but wrong, and `reading` runs those steps.
"""

from cobaya_bisq.measurement.joint import read_joint
from cobaya_bisq.measurement.model import Measurement, Window
from cobaya_bisq.measurement.options import ReadOptions
from cobaya_bisq.measurement.reading import read_mocks
from cobaya_bisq.measurement.sources import absolute, input_files

__all__ = [
    "Measurement",
    "ReadOptions",
    "Window",
    "absolute",
    "input_files",
    "read_joint",
    "read_mocks",
]
