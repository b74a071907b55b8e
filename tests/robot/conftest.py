import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest


@pytest.fixture(scope="session")
def forkserver():
    from tests.robot.forkserver import ForkServer

    forkserver = ForkServer()
    yield forkserver
    forkserver.close()


@pytest.fixture
def rig(forkserver, tmp_path, monkeypatch):
    """Whatever a test does with the arm, its whole log is judged against the promises afterwards."""
    from tests.robot.rig import Rig

    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.delenv("ROLLWRIGHT_TOKEN", raising=False)
    rig = Rig(forkserver, tmp_path)
    yield rig
    with warnings.catch_warnings(action="ignore"):  # of closing clients whose server is gone
        assert rig.close().broken == []


@pytest.fixture
def background():
    pool = ThreadPoolExecutor(4)
    yield pool.submit
    pool.shutdown(wait=False)
