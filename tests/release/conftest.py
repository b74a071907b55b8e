import pytest

from tests.release import releases


@pytest.fixture(scope="session")
def first(tmp_path_factory):
    return releases.unpack(releases.FIRST_COMMIT, tmp_path_factory.mktemp("first-release"))
