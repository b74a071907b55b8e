"""Playing a folder here and in LeRobot."""

import json
import shutil

import numpy as np

from rollwright.datasets import Dataset
from rollwright.policies.noise import EpisodeStreams
from tests.peers.lerobot_folders import TASK, Seek
from tests.recording.walks import performed

SEEK = {"target": "tests.peers.lerobot_folders:Seek"}


class Theirs:
    """LeRobot's own way to play a folder. Only the seed of each prediction comes from us."""

    def __init__(self, folder):
        from lerobot.configs import PreTrainedConfig
        from lerobot.policies import get_policy_class, make_pre_post_processors

        self.policy = get_policy_class(PreTrainedConfig.from_pretrained(folder).type).from_pretrained(folder)
        self.pre, self.post = make_pre_post_processors(self.policy.config, pretrained_path=folder)

    def actions(self, episode, task=TASK):
        """Of a closed loop from the episode's seed, started afresh wherever a hand let go."""
        import torch
        from lerobot.policies import prepare_observation_for_inference

        env, seeds, seed, actions = Seek(), EpisodeStreams(), episode.facts["line"]["seed"], []
        seen, _ = env.reset(seed=seed)
        seeds.start(0, seed)
        self.policy.reset()
        for recorded, by_hand in zip(episode["action"], episode["intervention"].ravel(), strict=True):
            if not self.policy.count_queued_actions():
                torch.manual_seed(seeds.next_seed(0))
            frame = {"observation.state": seen["position"], "observation.images.top": seen["images"]["top"]}
            batch = self.pre(prepare_observation_for_inference(frame, torch.device("cpu"), task))
            actions.append(self.post(self.policy.select_action(batch))[0].numpy())
            if by_hand:
                actions[-1] = recorded
                self.policy.reset()
            seen, *_ = env.step(actions[-1])
        return np.array(actions)


def played(path, folder, env=(), task=TASK, episodes=3, **keys):
    policy = {"type": "lerobot", "path": str(folder), **keys}
    spec = {"env": SEEK | dict(env), "task": task, "policy": policy, "evaluate": {"episodes": episodes}}
    return list(Dataset(performed(path, spec | {"record": {}}).dataset))


def assert_as_in_lerobot(episodes, folder, tolerance=0.0, **keys):
    theirs = Theirs(folder)
    assert episodes
    for episode in episodes:
        assert episode["action"].std(0).min() > 1e-3
        np.testing.assert_allclose(episode["action"], theirs.actions(episode, **keys), 0, tolerance)


def changed(folder, to, file="config.json", **keys):
    shutil.copytree(folder, to, dirs_exist_ok=True)
    (to / file).write_text(json.dumps(json.loads((to / file).read_text()) | keys))
    return to
