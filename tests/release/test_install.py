"""Installs as users make them: clean environments outside the checkout, with no pins but those named here."""

import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

pytestmark = [pytest.mark.peers, pytest.mark.timeout(1800)]
ROOT = Path(__file__).parents[2]
TORCH = next(
    line for line in (ROOT / "requirements/constraints.txt").read_text().split() if "torch==" in line
)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the sdist, which lies beside it."""
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([sys.executable, "-m", "build", "--outdir", folder, ROOT], check=True)
    return next(folder.glob("*-py3-none-any.whl"))


@pytest.fixture
def install(tmp_path):
    """Makes the environment, and returns a function that runs its commands in an empty folder."""
    environment, work = tmp_path / "venv", tmp_path / "work"
    work.mkdir()
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def call(command, *arguments, code=0):
        done = subprocess.run(
            [environment / "bin" / command, *arguments],
            cwd=work,
            env=variables,
            capture_output=True,
            text=True,
        )
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout + done.stderr

    def make(*requirements, python=sys.executable):
        subprocess.run([python, "-m", "venv", environment], check=True)
        (tmp_path / "pins.txt").write_text(TORCH)
        pip = [environment / "bin/python", "-m", "pip", "install", "--no-compile"]
        subprocess.run([*pip, "--quiet", "-c", tmp_path / "pins.txt", *requirements], check=True)
        return call

    yield make
    shutil.rmtree(environment, ignore_errors=True)


def run_starter_and_train(call):
    call("rollwright", "init")
    call("rollwright", "check", "experiment.yaml")
    call("rollwright", "run", "experiment.yaml", "--out", "starter")
    call("rollwright", "gate", "starter")
    call("rollwright", "compare", "starter", "starter")
    call("rollwright", "run", ROOT / "examples/cartpole.yaml", "--only", "ppo:1")


def test_the_wheel_is_typed(wheel):
    assert "rollwright/py.typed" in zipfile.ZipFile(wheel).namelist()


def test_the_wheel_has_every_starter(wheel):
    files = (ROOT / "src/rollwright/experiment/file/starters").rglob("*.yaml")
    starters = {str(file.relative_to(ROOT / "src")) for file in files}
    assert starters and starters <= set(zipfile.ZipFile(wheel).namelist())


def test_the_sdist_has_the_manual(wheel):
    with tarfile.open(next(wheel.parent.glob("*.tar.gz"))) as sdist:
        names = {name.partition("/")[2] for name in sdist.getnames()}
    assert {"README.md", "CHANGELOG.md", "CONTRIBUTING.md", "LICENSE", "docs/architecture.md"} <= names


def test_the_starter_runs_from_a_git_url_and_a_missing_extra_says_how_to_get_it(install):
    call = install(f"git+{ROOT.as_uri()}")
    run_starter_and_train(call)
    assert call("rollwright", "--version").startswith("rollwright ")
    refusal = call("rollwright", "report", "starter", code=2)
    assert "[report]" in refusal
    assert refusal.count("\n") == 1


@pytest.mark.parametrize("pins", [(), ("numpy==1.26.4", "gymnasium==1.1.0")], ids=["newest", "oldest"])
def test_the_core_works_on_the_oldest_and_newest_numpy_and_gymnasium(pins, install, wheel):
    call = install(str(wheel), *pins, "pytest", "pytest-timeout", "hypothesis")
    run_starter_and_train(call)
    tests = [
        ROOT / "tests" / name for name in ("data", "rollout/test_evaluation.py", "envs/test_adapters.py")
    ]
    call("pytest", "-q", "-p", "no:cacheprovider", *tests)


@pytest.mark.skipif("NEWEST_PYTHON" not in os.environ, reason="set NEWEST_PYTHON to another interpreter")
def test_the_core_and_the_robot_work_on_the_newest_python(install, wheel):
    call = install(f"{wheel}[robot]", python=os.environ["NEWEST_PYTHON"])
    run_starter_and_train(call)
    call("python", Path(__file__).with_name("extras.py"), "robot")


@pytest.mark.parametrize(
    "extra",
    [
        "train",
        "fast",
        "robot",
        "web",
        "sim",
        "video",
        "data",
        "report",
        "vlm",
        "onnx",
        "sb3",
        "openpi",
        "ray",
        "wandb",
        "mlflow",
    ],
)
def test_each_extra_works_alone(extra, install, wheel):
    install(f"{wheel}[{extra}]")("python", Path(__file__).with_name("extras.py"), extra)
