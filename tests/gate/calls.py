"""`rollwright gate`, called in this process, and logs to call it on."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from rollwright.cli import main
from tests.events.logs import write_log

REWARD, LENGTH = "Train/mean_reward", "Train/mean_episode_length"


def rsl_rl(folder, rewards=(10,) * 10, more=None, **options):
    steady = {LENGTH: [100] * len(rewards), "Loss/surrogate": [0.1] * len(rewards)}
    return write_log(folder, {REWARD: list(rewards), **steady, **(more or {})}, **options)


@dataclass
class Call:
    code: int
    out: str
    err: str

    @property
    def kpi(self):
        return json.loads(Path("kpi.json").read_text(), parse_constant=pytest.fail)

    @property
    def job(self):
        (job,) = [entry for name, entry in self.kpi.items() if name != "overall"]
        return job


@pytest.fixture(name="gate")
def gate_fixture(tmp_path, monkeypatch, capsys):
    """Runs the command in `tmp_path`. `config` is the text of a thresholds file."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments, config=None):
        if config is not None:
            Path("thresholds.yaml").write_text(config)
            arguments = (*arguments, "--config", "thresholds.yaml")
        monkeypatch.setattr(sys, "argv", ["rollwright", "gate", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as ending:
            main()
        return Call(ending.value.code, *capsys.readouterr())

    return call
