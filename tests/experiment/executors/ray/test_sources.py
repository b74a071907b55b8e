import os
import subprocess
from pathlib import Path

from rollwright.experiment.executors.ray.sources import pack_sources
from rollwright.experiment.file.plan import read_experiment_file
from tests.experiment.workspace import Workspace


def test_modules_and_named_policies_are_shipped_but_not_results_or_environments(tmp_path):
    here = Workspace(tmp_path / "user").write(a={"policy": {"type": "checkpoint", "path": "../models/old"}})
    names = ["user/pkg/a.py", "models/old/last", "models/other", "user/venv/pyvenv.cfg", "user/.git/HEAD"]
    for name in [*names, "user/results/x/plan.json", "user/results/x/experiment.yaml"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "user/pkg/loop").symlink_to(tmp_path / "user")
    shipped = pack_sources(read_experiment_file(here.path / "night.yaml"))
    assert {Path("/", name).relative_to(tmp_path).as_posix() for name, _, _ in shipped.files} == {
        *("user/night.yaml", "user/troubled.py", "user/pkg/a.py", "models/old/last")
    }


def test_a_shipped_program_can_still_be_run(tmp_path):
    here = Workspace(tmp_path / "user").write(a={})
    (here.path / "simulator").write_text("#!/bin/sh\necho up")
    (here.path / "simulator").chmod(0o700)
    pack_sources(read_experiment_file(here.path / "night.yaml")).unpack(tmp_path / "node")
    there = tmp_path / "node" / here.path.relative_to("/")
    assert subprocess.check_output(there / "simulator", text=True) == "up\n"
    assert not os.access(there / "night.yaml", os.X_OK)
