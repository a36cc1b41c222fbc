import gc
import os
import shutil
from pathlib import Path

import pytest
from runs import make_info, sample


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks through all that the tests have imported


@pytest.fixture(scope="session")
def shared():
    """The folder of public measurements and reference values, kept outside the repository."""
    if not os.environ.get("BISQ_SHARED"):
        pytest.skip("set BISQ_SHARED to the folder that holds data/ and reference/")
    return Path(os.environ["BISQ_SHARED"]).resolve()


@pytest.fixture(scope="session")
def packages(shared, tmp_path_factory):
    """A Cobaya packages folder in which the BOSS data sets are installed."""
    folder = tmp_path_factory.mktemp("packages")
    shutil.copytree(shared / "data" / "boss_dr12", folder / "data" / "cobaya_bisq")
    return str(folder)


@pytest.fixture(scope="session")
def demo_chain(tmp_path_factory):
    """The prefix of a converged chain of the demo mock, with distances."""
    prefix = tmp_path_factory.mktemp("chain") / "demo"
    sample(make_info({"fiducial": "boss", "z_eff": 0.6}), output=prefix, Rminus1_stop=0.03)
    return prefix


@pytest.fixture
def in_tmp(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def with_bao_generic():
    """Cobaya asks that its BAO data be installed, even where `bao.generic` reads none of them."""

    def install(packages):
        folder = Path(packages) / "data" / "bao_data"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "version.dat").write_text("v99")
        return str(packages)

    return install


@pytest.fixture
def unrendered(monkeypatch):
    """A report still builds its figures, but Matplotlib neither lays them out nor renders them.

    That is most of a report's time, and other tests do it for the same kinds of figure.
    """

    def save(_, target, metadata=None, **__):
        if isinstance(target, Path):
            target.write_text(str(metadata))

    monkeypatch.setattr("matplotlib.figure.Figure.savefig", save)
    monkeypatch.setattr("matplotlib.layout_engine.ConstrainedLayoutEngine.execute", lambda *_: None)
