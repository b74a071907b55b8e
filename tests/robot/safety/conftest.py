import pytest

from tests.robot.safety.harness import Harness


@pytest.fixture
def harness():
    made = []
    yield lambda **rules: made.append(Harness(**rules)) or made[-1]
    assert [one.judge.broken for one in made] == [[]] * len(made)
