"""`python extras.py EXTRA` uses that extra for real, in the current folder, with nothing but it installed."""

import importlib.util
import json
import signal
import subprocess
import sys
import threading
import urllib.request
from pathlib import Path

import gymnasium
import numpy as np

ARM = {"target": "rollwright.robot:SimArmEnv"}
LAMP = {"target": "extras:Lamp"}
PENDULUM = {"id": "Pendulum-v1", "max_episode_steps": 5}
ONCE, BRIEFLY = {"episodes": 1}, {"steps": 20}
RANDOM = {"policy": {"type": "random"}, "evaluate": ONCE}


class Lamp(gymnasium.Env):
    observation_space = gymnasium.spaces.Dict(image=gymnasium.spaces.Box(0, 255, (32, 32, 3), np.uint8))
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return {"image": np.zeros((32, 32, 3), np.uint8)}, {}

    def step(self, action):
        return {"image": np.full((32, 32, 3), 200, np.uint8)}, 1.0, True, False, {}


def command(*arguments):
    subprocess.run([sys.executable, "-m", "rollwright", *arguments], check=True)


def run(name, **keys):
    Path("extras.py").write_text(Path(__file__).read_text())
    Path(f"{name}.yaml").write_text(json.dumps({"runs": {"one": keys}}))
    command("run", f"{name}.yaml", "--out", name)
    return Path(name, "runs/one/seed-0")


def train():
    run("pixels", env=LAMP, train=BRIEFLY, evaluate=ONCE)


def fast():
    assert "the update is compiled" in (run("quick", env=PENDULUM, train=BRIEFLY) / "log.txt").read_text()


def robot():
    assert importlib.util.find_spec("torch") is None
    Path("extras.py").write_text(Path(__file__).read_text())
    Path("robot.yaml").write_text(json.dumps({"env": LAMP}))
    serve = [sys.executable, "-m", "rollwright", "serve", "robot.yaml", "--port", "0"]
    with subprocess.Popen(serve, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = next(line for line in server.stdout if "listening on" in line).split()[-1]
            run("remote", env={"remote": address}, **RANDOM)
        finally:
            server.send_signal(signal.SIGINT)


def web():
    Path("robot.yaml").write_text(json.dumps({"env": {"id": "Pendulum-v1"}}))
    serve = [sys.executable, "-m", "rollwright", "serve", "robot.yaml", "--port", "0", "--web", "0"]
    with subprocess.Popen(serve, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = next(line for line in server.stdout if "console at" in line).split()[-1]
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as page:
                assert b"STOP" in page.read()
        finally:
            server.send_signal(signal.SIGINT)


def sim():
    run("arm", env=ARM, **RANDOM)
    run("hopper", env={"id": "Hopper-v5"}, **RANDOM)


def video():
    assert list(run("film", env=LAMP, video={"camera": "image"}, **RANDOM).glob("videos/*.mp4"))


def data():
    from rollwright.datasets import Dataset, DatasetWriter

    assert importlib.util.find_spec("torch") is None
    features = {"action": {"dtype": "float32", "shape": [2]}, "top": {"dtype": "video", "shape": [32, 32, 3]}}
    with DatasetWriter("dataset", fps=10, features=features) as writer, writer.episode("wait") as episode:
        episode.extend({"action": np.ones((3, 2)), "top": np.zeros((3, 32, 32, 3), np.uint8)})
    assert Dataset("dataset")[0]["top"].shape == (3, 32, 32, 3)
    command("dataset", "dataset")


def report():
    run("page", env=PENDULUM, **RANDOM)
    assert Path("page/report.html").exists()


def vlm():
    reward = {"type": "progress", "model": "HuggingFaceTB/SmolVLM-256M-Instruct"}
    folder = run("judged", env=LAMP, task="light the lamp", reward=reward, **RANDOM)
    assert json.loads((folder / "episodes.jsonl").read_text())["reward"] is not None


def onnx():
    command("export", run("trained", env=PENDULUM, train=BRIEFLY) / "checkpoint", "--out", "policy.onnx")
    run("exported", env=PENDULUM, policy={"type": "onnx", "path": "policy.onnx"}, evaluate=ONCE)


def sb3():
    from stable_baselines3 import PPO

    PPO("MlpPolicy", "Pendulum-v1").save("model.zip")
    run("theirs", env=PENDULUM, policy={"type": "sb3", "path": "model.zip"}, evaluate=ONCE)


def openpi():
    from websockets.sync.server import serve

    from rollwright.policies.adapters.openpi.codec import encode

    def answer(connection):
        connection.send(encode({}))
        for _ in connection:
            connection.send(encode({"actions": np.zeros((1, 1), np.float32)}))

    with serve(answer, "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"ws://127.0.0.1:{server.socket.getsockname()[1]}"
        run(
            "served",
            env=LAMP,
            task="wait",
            policy={"type": "openpi", "url": url, "image_size": 16},
            evaluate=ONCE,
        )


def ray():
    """Only the import: Ray may be started only in a network namespace, as its own tests do."""
    import ray

    from rollwright.experiment.executors.ray import executor

    assert ray.remote
    assert executor


def tracked(tracker):
    Path("e.yaml").write_text(json.dumps({"trackers": tracker, "runs": {"one": {"env": PENDULUM, **RANDOM}}}))
    command("run", "e.yaml", "--out", "out")
    (sent,) = Path("out/trackers").glob("*/runs/one/seed-0.json")
    assert json.loads(sent.read_text())["ending"]


def wandb():
    tracked({"type": "wandb", "offline": True})


def mlflow():
    tracked({"type": "mlflow", "uri": "sqlite:///mlflow.db"})


if __name__ == "__main__":
    globals()[sys.argv[1]]()
