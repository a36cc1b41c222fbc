import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared():
    """The folder of public measurements and reference values, which the repository does not hold."""
    if not os.environ.get("BISQ_SHARED"):
        pytest.skip("set BISQ_SHARED to the folder that holds data/ and reference/")
    return Path(os.environ["BISQ_SHARED"]).resolve()
