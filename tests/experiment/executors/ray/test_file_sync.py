import pytest

from rollwright.errors import RollwrightError
from rollwright.experiment.executors.ray.file_sync import Mirror, apply_changes, list_files, pack


def test_a_mirror_follows_appends_rewrites_and_deletions(tmp_path):
    node, home = tmp_path / "node", tmp_path / "home"
    (node / "checkpoint").mkdir(parents=True)
    mirror = Mirror(node)
    steps = [
        {"log.txt": "one\n", "checkpoint/last": "1", "resume.json": "{}", ".draft.tmp": "half"},
        {"log.txt": "one\ntwo\n", "checkpoint/last": "22"},
        {"log.txt": "rewritten, and longer\n", "resume.json": None, "result.json": "{}"},
    ]
    sent = []
    for step in steps:
        for name, text in step.items():
            if text is None:
                (node / name).unlink()
            else:
                (node / name).write_text(text)
        sent.append(mirror.changes())
        apply_changes(home, sent[-1])
        assert pack(home, list_files(home)) == pack(node, list_files(node))
    assert sent[1] == [("log.txt", 4, b"two\n"), ("checkpoint/last", 0, b"22")]
    assert mirror.changes() == [] and not (home / ".draft.tmp").exists()


def test_a_replays_files_go_once_each_and_before_the_checkpoint_that_learned_from_them(tmp_path):
    (replay := tmp_path / "checkpoint/replay").mkdir(parents=True)
    (replay / "0").write_text("of an earlier node")
    mirror = Mirror(tmp_path)
    for number in "12":
        (replay / number).write_text("ticks")
        (tmp_path / "checkpoint/last").write_text(number * int(number))
        assert [name for name, _, _ in mirror.changes()] == [f"checkpoint/replay/{number}", "checkpoint/last"]


def test_a_file_from_the_cluster_stays_inside_its_folder(tmp_path):
    with pytest.raises(RollwrightError, match="outside"):
        apply_changes(tmp_path / "run", [("../escaped", 0, b"")])
