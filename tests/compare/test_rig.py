import pytest

from rollwright.compare.comparison import compare_paths
from rollwright.compare.display import as_text
from tests.compare.folders import episodes, noisy, write_folder


@pytest.fixture
def compared(tmp_path):
    def compare(*sides, on_hardware=True):
        runs = ({"a": [side | {"on_hardware": on_hardware}]} for side in sides)
        return compare_paths(*(write_folder(tmp_path / str(k), run) for k, run in enumerate(runs)))

    return compare


def cut(played, how_many, reward=None, cause="rejected"):
    ending = {"reward": reward, "success": False, "end_reason": cause}
    return [episode | ending if k < how_many else episode for k, episode in enumerate(played)]


@pytest.mark.parametrize("stored_reward", [None, 0.0])
@pytest.mark.parametrize("how_many", [20, 50])
def test_rejected_episodes_never_raise_a_negative_return(compared, stored_reward, how_many):
    played = episodes(sorted(noisy(-50, spread=20)), [False] * 50)
    comparison = compared({"played": played}, {"played": cut(played, how_many, stored_reward)})
    assert comparison.verdict == "inconclusive"
    assert f"{how_many} of 50 episodes cut short from outside ({how_many} rejected)" in as_text(comparison)


def test_the_baselines_faults_do_not_make_the_candidate_better(compared):
    played = episodes([None] * 50, [True] * 50)
    assert compared({"played": cut(played, 25, cause="fault")}, {"played": played}).verdict == "inconclusive"


def test_two_runs_that_never_got_to_play_are_not_the_same(compared):
    played = cut(episodes([None] * 500), 500)
    assert compared({"played": played}, {"played": played}).verdict == "inconclusive"


def test_a_drop_from_faults_is_worse_and_points_to_the_rig(compared):
    played = episodes([1] * 50, [True] * 50)
    faults = [{"cause": "fault", "text": "servo 3 overheated", "count": 25}]
    comparison = compared({"played": played}, {"played": cut(played, 25), "interruptions": faults})
    assert comparison.verdict == "worse"
    assert comparison.runs[0].warnings == [
        "the rig may explain a difference: the candidate had 25 interruptions: fault: servo 3 overheated (25)"
    ]


@pytest.mark.parametrize(("rate", "told"), [(12.0, True), (29.5, False), (None, False)])
def test_a_control_rate_that_differs_is_told(compared, rate, told):
    sides = ({"played": episodes(noisy(9)), "metrics": {"control_rate_hz": hz}} for hz in (30.0, rate))
    assert ("30 Hz in the baseline and 12 Hz in the candidate" in as_text(compared(*sides))) == told


def test_a_simulators_own_ending_may_be_called_parked(compared):
    sides = ({"played": episodes(noisy(mean), end_reason="parked")} for mean in (100, 200))
    assert compared(*sides, on_hardware=False).verdict == "better"
