import json
from contextlib import closing

import numpy as np
import pytest
from PIL import Image

from rollwright.errors import RollwrightError
from rollwright.vlm.pictures import sample_video
from tests.vlm.scenes import dimmers, move, planned, rewarded, shade, start


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.mark.parametrize("overlap", [False, True])
def test_the_saved_clips_prompts_and_scores_are_those_of_the_scorer(tmp_path, overlap):
    given = []

    def score(frames, instruction):
        given.append((np.stack(frames), instruction))
        return np.nan if len(given) == 3 else len(given)

    env = rewarded(
        dimmers(chunk=4, length=16),
        score,
        tmp_path,
        save=True,
        overlap=overlap,
        frame_interval=2,
        max_frames=4,
    )
    with closing(planned(env, lambda frame, goal: f"from {shade(frame)}", interval=3)) as env:
        start(env)
        [move(env) for _ in range(4)][-1].infos[0]["episode_notes"]["scores"].result()
    folder = tmp_path / "episode-0000"
    saved = lines(folder / "scores.jsonl")
    assert [line["chunk"] for line in saved] == [0, 1, 2, 2, 3, 3, 3, 4]
    assert [line["score"] for line in saved] == [1, 2, None, 4, 5, 6, 7, 8]
    assert [line["baseline"] for line in saved] == [True, False] * 4
    assert saved[2]["error"] == "the score is nan"
    for line, (clip, instruction) in zip(saved, given, strict=True):
        assert line["prompt"] == instruction
        assert np.array_equal([np.asarray(Image.open(folder / name)) for name in line["clip"]], clip)
    assert len(list(folder.glob("chunk-*/*.png"))) == 8
    for name, (clip, _) in (("clip-00.mkv", given[5]), ("clip-01.mkv", given[7])):
        assert np.array_equal(list(sample_video(folder / name, 99).values()), clip)
    assert [(plan["tick"], plan["reply"], plan["frame"]) for plan in lines(folder / "plans.jsonl")] == [
        (0, "from 0", "plan-00.png"), (12, "from 12", "plan-01.png"),
    ]  # fmt: skip


def test_a_clip_that_cannot_be_written_at_the_close_is_reported(tmp_path, caplog):
    with closing(rewarded(dimmers(), folder=tmp_path, save=True)) as env:
        start(env)
        move(env)
        (tmp_path / "episode-0000/clip-00.mkv").mkdir()
    assert "cannot write" in caplog.text


def test_a_later_run_adds_episodes_and_changes_no_earlier_one(tmp_path):
    def run(first_shade):
        with closing(rewarded(dimmers(num_envs=2, start=first_shade), folder=tmp_path, save=True)) as env:
            start(env)
            move(env)
        return {path: path.read_bytes() for path in tmp_path.rglob("*.*")}

    before, after = run(0), run(50)
    assert before.items() < after.items()
    assert sorted(path.parent.name[-1] for path in tmp_path.glob("*/clip-00.mkv")) == list("0123")


def test_nothing_is_saved_unasked(tmp_path):
    with closing(rewarded(dimmers(), folder=tmp_path / "vlm")) as env:
        start(env)
        move(env)
    assert not list(tmp_path.iterdir())


def test_a_folder_that_cannot_be_written_ends_the_run_before_the_first_action(tmp_path):
    (tmp_path / "vlm").touch()
    console = dimmers()
    with closing(rewarded(console, folder=tmp_path / "vlm", save=True)) as env:
        start(env)
        with pytest.raises(RollwrightError, match="cannot write"):
            move(env)
    assert console.instructions == []
