import json
import sys

import av
import numpy as np
import pytest

from rollwright.cli import main
from rollwright.vlm.pictures import lossless_video, sample_video
from tests.vlm.chat_server import chat_server
from tests.vlm.scenes import shade


def sees(frames, instruction):
    return shade(frames[-1]) if instruction == "brighten" else 0


def counts_frames(frames, instruction):
    return len(frames)


def ignores_the_task(frames, instruction):
    return shade(frames[-1])


def sees_any_motion(frames, instruction):
    return abs(shade(frames[-1]) - shade(frames[0])) * (instruction == "brighten")


def is_constant(frames, instruction):
    return -3


def gives_nan(frames, instruction):
    return np.nan


@pytest.fixture
def score(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    for name, count in (("demo.mkv", 21), ("still.mkv", 1)):
        with open(name, "wb") as file:
            file.write(lossless_video([np.full((6, 8, 3), 10 * n, np.uint8) for n in range(count)]))

    def run(scorer, *flags, video="demo.mkv"):
        own = ["--scorer", f"{__name__}:{scorer}"] if scorer else []
        arguments = [video, "--task", "brighten", *own, *flags]
        monkeypatch.setattr(sys, "argv", ["rollwright", "score", *arguments])
        with pytest.raises(SystemExit) as end:
            main()
        return end.value.code, *capsys.readouterr()

    return run


def test_a_scorer_that_sees_the_task_rises_clear_of_the_controls(score, tmp_path):
    code, out, _ = score("sees", "--frames", "3", "--json", "curves.json")
    saved = json.loads((tmp_path / "curves.json").read_text())
    assert (code, saved["frames"], saved["doubts"]) == (0, [0, 10, 20], [])
    assert saved["curves"] == {
        "video": {"scores": [0, 100, 200], "gain": 200, "rank_correlation": 1},
        "frozen": {"scores": [0, 0, 0], "gain": 0, "rank_correlation": None},
        "reversed": {"scores": [200, 100, 0], "gain": -200, "rank_correlation": -1},
        "wrong_task": {"scores": [0, 0, 0], "gain": 0, "rank_correlation": None},
    }
    assert "20 200 0 0 0 gain +200 +0 -200 +0 rank correlation +1.00 -- -1.00 --" in " ".join(out.split())
    assert "rises clear" in out


@pytest.mark.parametrize(
    ("scorer", "doubt"),
    [("counts_frames", "frozen gains"), ("sees_any_motion", "reversed gains"),
     ("ignores_the_task", "wrong_task gains"), ("is_constant", "the video's score does not rise")],
)  # fmt: skip
def test_each_control_exposes_its_kind_of_blind_scorer(score, scorer, doubt):
    assert f"Do not rely on this score: {doubt}" in score(scorer)[1]


def test_more_frames_than_the_model_holds_are_refused(score):
    with chat_server(context=500) as server:
        flags = ["--url", server.url, "--prompt", "{task}:", "--wrong-task", "dim"]
        code, _, err = score(None, *flags, "--frames", "6")
        assert code == 2
        assert "holds only 5" in err
        assert score(None, *flags, "--frames", "5")[0] == 0


def test_a_limit_that_shows_only_in_a_refusal_gives_no_thinned_curve(score):
    with chat_server(
        refuses=lambda request: (400, b"too many") if len(request.frames) > 4 else None
    ) as server:
        code, out, err = score(None, "--url", server.url, "--frames", "6")
    assert (code, out) == (2, "")
    assert "holds only 4" in err


def test_a_phones_video_is_turned_upright(tmp_path):
    picture = np.zeros((16, 32, 3), np.uint8)
    picture[:, :8] = 255
    with av.open(tmp_path / "phone.mp4", "w") as container:
        stream = container.add_stream("mpeg4", rate=2, height=16, width=32)
        stream.set_display_rotation(-90)  # clockwise: the left edge is the top
        for frame in [av.VideoFrame.from_ndarray(picture, format="rgb24") for _ in range(2)] + [None]:
            container.mux(stream.encode(frame))
    frame = sample_video(tmp_path / "phone.mp4", 2)[0]
    assert frame.shape == (32, 16, 3)
    assert frame[:6].min() > 200 > frame[10:].max()


def test_a_failed_score_gives_no_curve(score):
    code, out, err = score("gives_nan")
    assert (code, out) == (1, "")
    assert "score 1 of the video curve failed: the score is nan" in err


@pytest.mark.parametrize(
    ("video", "flags", "message"),
    [
        ("absent.mp4", [], "absent.mp4 is not a file"),
        ("notes.mp4", [], "cannot read notes.mp4 as a video"),
        ("still.mkv", [], "needs at least 2"),
        ("demo.mkv", ["--model", "m"], "can't go with `model`"),
        ("demo.mkv", ["--wrong-task", "brighten"], "two different instructions"),
        ("demo.mkv", ["--json", "./demo.mkv"], "would overwrite the video"),
    ],
)
def test_a_wrong_call_exits_2_and_names_the_cause(score, tmp_path, video, flags, message):
    (tmp_path / "notes.mp4").write_text("not a video")
    code, _, err = score("sees", *flags, video=video)
    assert code == 2
    assert message in err
