from rollwright.errors import UsageError
from rollwright.experiment.check import check_experiment
from rollwright.experiment.file.plan import read_experiment_file
from rollwright.experiment.listener import Listener
from tests.experiment.workspace import Workspace, trouble


class Heard(Listener):
    def __init__(self):
        self.messages, self.lines = [], []
        self.on_message, self.on_checked = self.messages.append, self.lines.append


def test_check_returns_what_is_wrong_and_passes_on_what_a_run_printed(tmp_path, capfd):
    here = Workspace(tmp_path).write(
        chatty=trouble("chatter"),
        raises=trouble("raise", retries=3),
        crashes=trouble("segfault"),
        wrong={"env": {"id": "No-v1"}},
    )
    raises, crashes, wrong = check_experiment(
        read_experiment_file(here.path / "night.yaml"), heard := Heard()
    )
    assert isinstance(raises, UsageError) and "runs.raises: building it raised RuntimeError" in str(raises)
    assert not isinstance(crashes, UsageError) and "SIGSEGV" in str(crashes)
    assert isinstance(wrong, UsageError) and "runs.wrong.env" in str(wrong)
    assert heard.messages[:2] == ["from Python", "from C"]
    assert heard.messages.count("Traceback (most recent call last):") == 1
    assert heard.lines.count("  the random policy fits") == 1
    assert capfd.readouterr() == ("", "")
    assert not (here.path / "results").exists()


def test_an_error_of_several_lines_is_told_once(tmp_path):
    (tmp_path / "lines.py").write_text(
        "from rollwright.errors import UsageError\ndef make():\n    raise UsageError('first\\nsecond line')\n"
    )
    here = Workspace(tmp_path).write(wrong={"env": {"target": "lines:make"}})
    check_experiment(read_experiment_file(here.path / "night.yaml"), heard := Heard())
    assert "\n".join(heard.messages).count("second line") == 1
