"""Reading measurements, covariances and windows as surveys publish them and people save them.

Column names and a published format's conventions decide what is read. Free words, in a comment or
a file's name, never do: they can only stop a read that they contradict.
"""

from cobaya_bisq.measurement.data_vector import Window, WindowMatrix, WindowMultipoles
from cobaya_bisq.measurement.model import Measurement, read, read_mocks
from cobaya_bisq.measurement.options import ReadOptions
from cobaya_bisq.measurement.points import Points, Statistic
from cobaya_bisq.measurement.sources import absolute, input_files

__all__ = [
    "Measurement",
    "Points",
    "ReadOptions",
    "Statistic",
    "Window",
    "WindowMatrix",
    "WindowMultipoles",
    "absolute",
    "input_files",
    "read",
    "read_mocks",
]
