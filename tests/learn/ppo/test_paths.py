"""Which path a whole run's update takes, and where it says so."""

from tests.experiment.workspace import Workspace


def test_a_run_says_and_stores_its_path_and_needs_no_llvmlite(tmp_path):
    run = {"env": {"id": "CartPole-v1"}, "train": {"steps": 64, "rollout_steps": 32}}
    said = {"compiled": "the update is compiled", "numpy": "in numpy: the `fast` extra is not installed"}
    for path, line in said.items():
        (folder := tmp_path / path).mkdir()
        here = Workspace(folder)
        if path == "numpy":
            (folder / "llvmlite.py").write_text("raise ModuleNotFoundError")
            here.environment["PYTHONPATH"] = str(folder)
        assert here.write({}, ppo=run).run().returncode == 0
        assert here.result("ppo")["update_path"] == path
        assert line in (here.out / "runs/ppo/seed-0/log.txt").read_text()
