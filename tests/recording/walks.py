"""An env whose every value follows from its seed and its actions, and ways to record and check it."""

import gymnasium
import numpy as np
from gymnasium import spaces

from rollwright.datasets import Dataset
from rollwright.datasets.check import Check
from rollwright.datasets.folder import Folder
from rollwright.datasets.reader import Source
from rollwright.experiment.file.spec import RunConfig
from rollwright.experiment.run.perform import Tally, perform
from rollwright.results.folder import RunFolder

CAMERA = "observation.images.top"


class Walk(gymnasium.Env):
    """Ends after 5 to 11 ticks: an even length is a success, and an odd one a time limit.

    `says` maps a tick to more for its info, and it raises in the tick `breaks_at` of its life.
    """

    def __init__(self, camera=False, nested=False, fps=10, says=None, breaks_at=None, drift=0.0):
        self.metadata = {"render_fps": fps}
        self.camera, self.nested, self.says, self.breaks_at = camera, nested, says or {}, breaks_at
        self.drift, self.age = drift, 0
        leaves = {"position": spaces.Box(-99, 99, (2,), np.float32), "tick": spaces.Discrete(99)}
        if camera:
            leaves["images"] = spaces.Dict(top=spaces.Box(0, 255, (16, 24, 3), np.uint8))
        self.observation_space, move = spaces.Dict(leaves), spaces.Box(-1, 1, (2,), np.float32)
        self.action_space = spaces.Dict(move=move, stride=spaces.Discrete(2, start=1)) if nested else move

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.tick = self.np_random.uniform(-1, 1, 2).astype(np.float32), 0
        self.length = int(self.np_random.integers(5, 12))
        return self.observe(), {}

    def step(self, action):
        self.tick, self.age = self.tick + 1, self.age + 1
        if self.age == self.breaks_at:
            raise RuntimeError("the walk broke")
        move = action["move"] * np.float32(action["stride"]) if self.nested else action
        self.position = self.position + move + np.float32([0, self.drift])
        ended, even = self.tick == self.length, self.length % 2 == 0
        info = {**({"is_success": even} if ended else {}), **self.says.get(str(self.tick), {})}
        return self.observe(), self.tick / 4, ended and even, ended and not even, info

    def observe(self):
        picture = {"images": {"top": np.full((16, 24, 3), 20 * self.tick, np.uint8)}} if self.camera else {}
        return {"position": self.position, "tick": self.tick, **picture}


class Film(gymnasium.Env):
    def __init__(self, ticks, shape=(240, 320, 3)):
        self.ticks, self.shape = ticks, tuple(shape)
        self.observation_space, self.action_space = (
            spaces.Box(0, 255, self.shape, np.uint8),
            spaces.Discrete(2),
        )

    def reset(self, *, seed=None, options=None):
        self.tick = -1
        return self.step(0)[0], {}

    def step(self, action):
        self.tick += 1
        return np.full(self.shape, self.tick % 256, np.uint8), 0.0, self.tick == self.ticks, False, {}


class Nudge:
    """A scripted operator, who acts in the third tick."""

    def read(self, observation, proposed):
        return np.float32([0.5, -0.5]) if observation["tick"] == 2 else None


def walk(episodes=6, kwargs=None, **env):
    return {
        "env": {"target": "tests.recording.walks:Walk", "kwargs": kwargs or {}, **env},
        "policy": {"type": "random"},
        "evaluate": {"episodes": episodes},
        "record": {},
    }


def performed(path, spec, resume=False, tally=None, seed=0):
    """Do the run in this process, and return its folder."""
    config = RunConfig(experiment="test", name="run", seed=seed, spec=spec, source_dir=str(path))
    folder = RunFolder(path)
    folder.path.mkdir(parents=True, exist_ok=True)
    perform(config, folder, tally or Tally(), lambda _: None, resume)
    return folder


def faults(path):
    return Check(Source(Folder(path))).run().faults


def assert_is_walk(episode, **kwargs):
    """The env, given the episode's seed and actions, does what the rows say."""
    env, line, actions = Walk(**kwargs), episode.facts["line"], episode["action"]
    observation, _ = env.reset(seed=line["seed"])
    states, rewards = episode["observation.state"], episode["next.reward"]
    for row, action in enumerate(actions):
        np.testing.assert_array_equal(states[row], observation["position"])
        sent = {"move": action[:2].astype(np.float32), "stride": action[2]} if env.nested else action
        observation, reward, terminated, truncated, _ = env.step(sent)
        assert rewards[row] == reward
    ticks = np.arange(env.length)
    assert episode["observation.tick"][:, 0].tolist() == ticks.tolist()
    for name, last in [("next.done", True), ("next.truncated", truncated), ("next.success", terminated)]:
        assert episode[name].tolist() == [False] * (env.length - 1) + [last]
    assert episode.facts["final_observation"]["observation.state"] == observation["position"].tolist()
    if env.camera:
        np.testing.assert_allclose(episode[CAMERA].mean(axis=(1, 2, 3)), 20 * ticks, atol=3)


def assert_in_step(folder, count, **kwargs):
    """Each of the evaluation's episodes is once in the dataset and once in episodes.jsonl."""
    dataset, lines = Dataset(folder.dataset), folder.read_episodes()
    assert sorted(line["index"] for line in lines) == list(range(count))
    assert [line.pop("dataset_episode") for line in lines] == list(range(len(dataset)))
    assert [episode.facts["line"] for episode in dataset] == lines
    for episode in dataset:
        assert_is_walk(episode, **kwargs)
    assert faults(folder.dataset) == {}
