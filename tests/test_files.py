"""Nothing is written over a file that is not ours, and huge or empty input is refused at once."""

import tracemalloc
import zipfile

import pytest
from runs import RECISO, make_fit

from cobaya_bisq import fit
from cobaya_bisq.basis import SHIPPED
from cobaya_bisq.cli import main
from cobaya_bisq.mocks.survey import Survey, make_mock

DISTANCES = {"fiducial": "boss", "z_eff": 0.6}
DEMO = [str(SHIPPED / "demo" / "xi.txt"), "-c", str(SHIPPED / "demo" / "covariance.txt")]


@pytest.mark.parametrize(
    ("command", "name"),
    [
        (["report", "fit", "--output", "paper"], "paper.tex"),
        (["report", "fit"], "fit.report.fit.pdf"),
        (["export", "fit", "--output", "paper"], "paper.cov.txt"),
        (["inspect", *DEMO, "--plot", "xi.png"], "xi.png"),
    ],
)
def test_a_users_file_is_replaced_only_by_force(in_tmp, capsys, command, name, request):
    if name == "paper.tex":
        request.getfixturevalue("unrendered")
    make_fit(DISTANCES).save("fit")
    (in_tmp / name).write_text("mine")
    before = set(in_tmp.iterdir())
    assert main(command) == 1
    assert f"{name} exists" in capsys.readouterr().err
    assert (in_tmp / name).read_text() == "mine"
    assert set(in_tmp.iterdir()) == before
    assert main([*command, "--force"]) == 0
    request.getfixturevalue("unrendered")  # the file that it must know for its own is real by now
    assert main(command) == 0


def test_an_export_of_two_chains_leaves_that_of_one(in_tmp):
    make_fit(DISTANCES).save("a")
    fit(data=make_mock(Survey(volume=5)).measurement, **RECISO, **DISTANCES | {"z_eff": 0.9}).save(
        "b"
    )
    assert main(["export", "a"]) == 0
    own = (in_tmp / "a.bao.mean.txt").read_text()
    assert main(["export", "a", "b"]) == 0
    assert main(["export", "b", "--output", "a.bao"]) == 1
    assert (in_tmp / "a.bao.mean.txt").read_text() == own
    assert (in_tmp / "a+b.bao.mean.txt").read_text().count("DM_over_rs") == 2


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (["calibrate", "empty.yaml"], "empty.yaml is empty"),
        (["mock", "out", "-o", "bin_width=0.005"], "60,000 points are over the limit"),
    ],
)
def test_what_cannot_be_done_is_named(in_tmp, capsys, command, cause):
    (in_tmp / "empty.yaml").touch()
    assert main(command) == 1
    assert cause in capsys.readouterr().err


def test_a_huge_archive_is_refused_before_it_is_unpacked(in_tmp, capsys):
    with zipfile.ZipFile("big.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("functions.npy", bytes(2**27))
    main(["validate", "default", "--stored"])
    tracemalloc.start()
    assert main(["validate", "big.npz"]) == 1
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "unpacks to 128 MiB" in capsys.readouterr().err
    assert peak < 2**22
