import numpy as np
import pytest
from typer.testing import CliRunner

from rollwright.classifier.frames import labels
from rollwright.classifier.held_out import HeldOut, Judged
from rollwright.classifier.network import shrunk
from rollwright.classifier.saved import Classifier
from rollwright.cli import app
from rollwright.errors import UsageError
from tests.classifier.lamp import LAMP, picture
from tests.tasks import run


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """Ten successes and four failures."""
    folders = []
    for act, episodes in (("push", 10), ("wait", 4)):
        policy = {"type": "callable", "target": f"tests.classifier.lamp:{act}"}
        keys = {"env": LAMP, "policy": policy, "evaluate": {"episodes": episodes}, "record": {}}
        folders.append(run(tmp_path_factory.mktemp(act), keys, seed=episodes)[1].path)
    return folders


def command(*arguments):
    result = CliRunner().invoke(app, ["classifier", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def test_it_learns_from_a_recording_and_states_its_errors_on_episodes_that_it_never_saw(recorded, tmp_path):
    said = command(*recorded, recorded[0], "--out", tmp_path / "a", "--updates", 80, "--margin-s", 0.1)
    assert "Learning from 9 episodes of observation.images.image: 14 frames of success and 53 others" in said
    assert "frames wrongly called a success: 0 of 41\n" in said
    assert "episodes with such a frame: 0 of 5 (95% interval: 0% to 52.2%)" in said
    assert "successes seen in their last frame: 3 of 3" in said
    assert "too few episodes were held out" in said
    classifier, random = Classifier.read(tmp_path / "a"), np.random.default_rng(0)
    lamps = [True, False] * 20
    assert [classifier.sees_success(picture(lit, random)) for lit in lamps] == lamps


def test_what_it_cannot_learn_from_is_refused(recorded, tmp_path):
    (taken := tmp_path / "taken").write_text("an earlier classifier")
    refusals = {
        "no episode is marked as a success": [recorded[1]],
        "every frame is too near a success": [recorded[0]],
        "expected one of observation.images.image": [*recorded, "--camera", "wrist"],
        "--threshold": [*recorded, "--threshold", "nan"],
        "--margin-s": [*recorded, "--margin-s", "-1"],
        "taken exists": [*recorded, "--out", taken],
    }
    for message, arguments in refusals.items():
        with pytest.raises(UsageError, match=message):
            command("--out", tmp_path / "new", *arguments)
    assert list(tmp_path.iterdir()) == [taken]


@pytest.mark.parametrize(
    ("success", "kinds"),
    [("00000001", "----..++"), ("00000000", "--------"), ("00000110000000", "--..++++...---")],
)
def test_frames_just_before_a_success_are_of_neither_kind(success, kinds):
    positive, negative = labels(np.array(list(success)) == "1", fps=10, margin_s=0.3)
    assert "".join(np.select([positive, negative], ["+", "-"], ".")) == kinds


def test_one_wrong_frame_fools_an_episode_and_no_negatives_give_no_rate():
    one, none = np.arange(100) == 7, np.zeros(0, bool)
    held_out = HeldOut.of([Judged(one, none), *[Judged(one & False, ~one)] * 9])
    assert held_out.figures()[:3] == [
        "frames wrongly called a success: 1 of 1,000 (0.1%)",
        "episodes with such a frame: 1 of 10 (95% interval: 0.253% to 44.5%)",
        "failed episodes with such a frame: 1 of 1 (95% interval: 2.5% to 100%)",
    ]
    assert held_out.doubts() == []
    only_successes = HeldOut.of([Judged(none, ~one)] * 20)
    assert only_successes.false_success_bound() is None
    assert all(line.endswith("not known") for line in only_successes.figures()[:3])
    assert len(only_successes.doubts()) == 2


def test_a_large_frame_is_averaged_down():
    frame = np.full((481, 640, 3), 255, np.uint8)
    frame[::5] = 0
    np.testing.assert_array_equal(shrunk(frame), np.full((96, 128, 3), 204))
