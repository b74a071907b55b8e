import os
from pathlib import Path

import pytest


@pytest.fixture
def g1_bottle():
    if "ROLLWRIGHT_DATASET_CORPUS" not in os.environ:
        pytest.skip("ROLLWRIGHT_DATASET_CORPUS is not set")
    return Path(os.environ["ROLLWRIGHT_DATASET_CORPUS"], "g1-bottle")
