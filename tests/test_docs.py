"""The manual's commands and snippets run, in the order in which a reader meets them."""

import re
import shutil
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
import yaml
from cobaya import get_model
from cobaya.tools import recursive_update
from runs import REPOSITORY, make_info, shell

from cobaya_bisq.mocks.survey import Survey, make_mock
from cobaya_bisq.model.parameters import PARAMETERS
from cobaya_bisq.spec.kinds import kinds

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]
# These blocks have tests of their own, which look at what they produce.
TESTED_ELSEWHERE = {("training.md", "yaml"), ("training.md", "sh"), ("file-formats.md", "yaml")}


def lay_out_a_readers_files(folder):
    shutil.copytree(REPOSITORY / "yaml_examples", folder / "yaml_examples")
    mock = make_mock(Survey(s_range=(20, 200)))
    mock.save(folder)
    m = mock.measurement
    for name, values in zip(("monopole", "quadrupole"), np.split(m.values, 2), strict=True):
        np.savetxt(folder / f"{name}.dat", np.c_[m.s, values])
    np.savetxt(folder / "covariance.dat", m.covariance)
    np.savez(folder / "cov.npz", cov=m.covariance)


@pytest.fixture
def mirror(shared):
    """A server on this machine, in the place of the one from which BOSS's files come."""
    handler = partial(SimpleHTTPRequestHandler, directory=shared / "data" / "boss_dr12")
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        yield {
            "BISQ_DATA_MIRROR": f"http://127.0.0.1:{server.server_port}",
            "no_proxy": "127.0.0.1",
        }
        server.shutdown()
        thread.join()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, in_tmp, request):
    lay_out_a_readers_files(in_tmp)
    text = page.read_text(encoding="utf-8")
    variables = {"BISQ_CACHE": "cache", "XDG_CONFIG_HOME": str(in_tmp / "config")}
    if "\ncobaya-install" in text:
        variables |= request.getfixturevalue("mirror")
    for language, block in re.findall(r"^```(sh|python|yaml)\n(.*?)^```", text, re.S | re.M):
        if (page.name, language) in TESTED_ELSEWHERE:
            continue
        if language == "sh":
            shell(block, in_tmp, **variables)
        elif language == "python":
            (in_tmp / "snippet.py").write_text(block, encoding="utf-8")
            shell("python snippet.py", in_tmp, **variables)
        elif named := re.match(r"# (\S+\.yaml)\n", block):
            (in_tmp / named[1]).write_text(block, encoding="utf-8")
        else:
            model = get_model(recursive_update(make_info(), yaml.safe_load(block)))
            assert np.isfinite(model.logpost(model.prior.reference()))


@pytest.mark.parametrize("page", [*PAGES, REPOSITORY / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
        anchors = [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
        assert not anchor or anchor in anchors, f"{path}#{anchor}"


def test_every_option_and_parameter_is_in_the_manual():
    manual = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    options = [
        name
        for component in kinds().values()
        for kind in component.options
        for name in kind.model_fields
    ]
    assert [name for name in [*options, *PARAMETERS] if f"`{name}" not in manual] == []
