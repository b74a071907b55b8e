import os
import shutil
import socket
import subprocess
import sys

import pytest

from tests.peers import lerobot_folders
from tests.peers.lerobot_folders import KINDS, TASK
from tests.policies.playing import run


@pytest.fixture(scope="session")
def folders(tmp_path_factory):
    """Each kind's `pretrained_model`."""
    out = tmp_path_factory.mktemp("lerobot")
    os.environ.update(HF_HOME=str(out / "huggingface"), HF_HUB_DISABLE_TELEMETRY="1")
    script = shutil.copy(
        lerobot_folders.__file__, out
    )  # draccus installs a package `tests`, which hides ours
    expert = {"type": "callable", "target": "lerobot_folders:expert"}
    demos = {"env": {"target": "lerobot_folders:Seek"}, "task": TASK, "policy": expert, "record": {}}
    run(out, {"demos": demos | {"evaluate": {"episodes": 4}}})
    command = [sys.executable, script, out / "out/runs/demos/seed-0/dataset", out]
    subprocess.run(command, check=True, cwd=out, env={**os.environ, "HF_HUB_OFFLINE": "1"})
    return {kind: out / kind / "checkpoints/last/pretrained_model" for kind in KINDS}


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    """Every download begins with a look-up of its host."""
    asked = []

    def refuse(host, *_, **__):
        asked.append(host)
        raise RuntimeError(f"{host} was looked up")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    yield
    assert asked == []
