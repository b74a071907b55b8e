import pytest

from rollwright.errors import UsageError
from rollwright.experiment.collect import collect
from rollwright.experiment.listener import Listener
from tests.experiment.workspace import Workspace


@pytest.fixture
def here(tmp_path):
    return Workspace(tmp_path)


def test_collect_writes_nothing_into_a_project_that_has_a_folder_named_runs(here):
    (here.write(a={}).path / "night.yaml").rename(here.path / "experiment.yaml")
    (here.path / "runs" / "tensorboard").mkdir(parents=True)
    before = set(here.path.iterdir())
    with pytest.raises(UsageError, match="not the output folder"):
        collect(here.path, Listener())
    assert set(here.path.iterdir()) == before
