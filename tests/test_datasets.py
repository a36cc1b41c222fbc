"""The installer, against a server on this machine. No test reaches the real address."""

import hashlib
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import yaml

from cobaya_bisq import BisqError, datasets
from cobaya_bisq.datasets import Dataset, InstallsDatasets, RemoteFile, dataset_files
from cobaya_bisq.files import write_text

CONTENT = {"xi.txt": b"52.5 0.01\n57.5 0.02\n", "cov.txt": b"1e-6 0\n0 1e-6\n"}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path.removeprefix("/files/")
        self.server.requests.append(name)
        if name not in self.server.files:
            self.send_error(404)
            return
        content = self.server.files[name]
        self.send_response(200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content[: len(content) // 2] if name in self.server.cut_off else content)

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def server(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.cut_off, server.requests = dict(CONTENT), set(), []
        monkeypatch.setenv("BISQ_DATA_MIRROR", f"http://127.0.0.1:{server.server_port}/files/")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        yield server
        server.shutdown()
        thread.join()


@pytest.fixture
def toy(monkeypatch):
    xi, covariance = (
        RemoteFile("", name, hashlib.sha256(content).hexdigest())
        for name, content in CONTENT.items()
    )
    monkeypatch.setattr(datasets, "DATASETS", {"toy": Dataset((xi,), covariance)})


def files_under(folder):
    return sorted(path.name for path in folder.rglob("*") if path.is_file())


def test_install_fetches_only_what_is_missing_or_damaged(server, toy, tmp_path):
    assert not InstallsDatasets.is_installed(path=str(tmp_path))
    with pytest.raises(BisqError, match=r"xi\.txt is missing.*cobaya-install"):
        dataset_files("toy", tmp_path)
    assert InstallsDatasets.install(path=str(tmp_path))
    assert InstallsDatasets.is_installed(path=str(tmp_path))
    (data,), covariance = dataset_files("toy", tmp_path)
    assert [Path(path).read_bytes() for path in (data, covariance)] == list(CONTENT.values())

    Path(covariance).write_text("edited")
    assert not InstallsDatasets.is_installed(path=str(tmp_path))
    with pytest.raises(BisqError, match=r"cov\.txt is damaged.*cobaya-install"):
        dataset_files("toy", tmp_path)
    assert InstallsDatasets.install(path=str(tmp_path))
    assert server.requests == ["xi.txt", "cov.txt", "cov.txt"]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda server: server.cut_off.add("cov.txt"), "7 bytes read, 7 more expected"),
        (lambda server: server.files.pop("cov.txt"), "404"),
        (
            lambda server: server.files.update({"cov.txt": b"<html>"}),
            "does not match the known hash",
        ),
    ],
)
def test_a_failed_download_leaves_no_file(spoil, message, server, toy, tmp_path, caplog):
    spoil(server)
    assert not InstallsDatasets.install(path=str(tmp_path))
    assert message in caplog.text
    assert "/files/cov.txt" in caplog.text
    assert files_under(tmp_path) == ["xi.txt"]


@pytest.mark.parametrize(("umask", "mode"), [(0o022, 0o644), (0o002, 0o664), (0o077, 0o600)])
def test_downloads_and_other_files_follow_the_umask(umask, mode, toy, tmp_path):
    before = os.umask(umask)
    try:
        assert InstallsDatasets.install(path=str(tmp_path))
        write_text(tmp_path / "report.txt", "")
    finally:
        os.umask(before)
    assert [path.stat().st_mode & 0o777 for path in tmp_path.rglob("*.txt")] == [mode] * 3


def test_a_forced_install_keeps_the_good_files(server, toy, tmp_path):
    assert InstallsDatasets.install(path=str(tmp_path))
    server.cut_off.add("xi.txt")
    assert InstallsDatasets.install(path=str(tmp_path), force=True)
    assert InstallsDatasets.is_installed(path=str(tmp_path))


def test_just_code_fetches_nothing(server, toy, tmp_path):
    assert InstallsDatasets.is_installed(path=str(tmp_path), data=False)
    assert InstallsDatasets.install(path=str(tmp_path), data=False)
    assert server.requests == []


def test_unknown_names_and_no_packages_folder(tmp_path):
    with pytest.raises(BisqError, match="boss_dr12_z038, boss_dr12_z051, boss_dr12_z061"):
        dataset_files("boss", tmp_path)
    with pytest.raises(BisqError, match="cobaya-install"):
        dataset_files("boss_dr12_z061", None)


def cobaya_install(folder):
    info = {
        "theory": {
            "cobaya_bisq.BasisTheory": {
                "weights": "marginalised",
                "reconstruction": "reciso",
                "smoothing": 15,
            }
        },
        "likelihood": {
            "cobaya_bisq.XiLikelihood": {"dataset": "boss_dr12_z061", "s_range": [50, 150]}
        },
    }
    (folder / "boss.yaml").write_text(yaml.safe_dump(info))
    command = [sys.executable, "-m", "cobaya", "install", "boss.yaml", "-p", "packages"]
    environment = os.environ | {"XDG_CONFIG_HOME": str(folder / "config")}
    return info, subprocess.run(
        [*command, "--no-set-global"], cwd=folder, env=environment, capture_output=True, text=True
    )


def test_cobaya_install_reports_a_404(tmp_path):
    _, result = cobaya_install(tmp_path)
    assert result.returncode != 0
    assert "404" in result.stdout
    assert files_under(tmp_path / "packages") == []


def test_cobaya_install_then_fit_boss(server, shared, tmp_path):
    from cobaya import get_model

    server.files = {path.name: path.read_bytes() for path in shared.glob("data/boss_dr12/*")}
    info, result = cobaya_install(tmp_path)
    assert result.returncode == 0, result.stdout + result.stderr
    assert files_under(tmp_path / "packages") == sorted(server.files)
    for number, name in enumerate(datasets.DATASETS, 1):
        data, covariance = dataset_files(name, tmp_path / "packages")
        assert all(f"zbin{number}" in path for path in [*data, covariance])
    with get_model(info, packages_path=str(tmp_path / "packages")) as model:
        measurement = model.bisq_spec.source_of[""].measurement
    assert len(measurement.values) == 40
