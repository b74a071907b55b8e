"""64 episodes of 200 steps and 13 leaves to one batch, beside RLlib's learner connectors."""

from __future__ import annotations

import functools
import warnings

import numpy as np

from benchmarks.rounds import interleave, report, seconds
from rollwright.data import Batch, Episode
from rollwright.data.trees import map_tree, named_leaves

EPISODES, STEPS = 64, 200


def _columns(random: np.random.Generator) -> dict:
    """5 observation leaves, 3 action leaves, the reward, 2 outputs of the policy and the 2 endings."""

    def floats(*shape: int) -> np.ndarray:
        return random.random((STEPS, *shape), np.float32)

    return {
        "obs": {"a": (floats(3), floats(4)), "b": floats(12), "c": {"d": floats(4), "e": floats(6)}},
        "actions": {"arm": floats(6), "tool": (random.integers(3, size=STEPS), floats(2))},
        "rewards": floats(),
        "action_logp": floats(),
        "action_dist_inputs": floats(19),
        "terminateds": np.arange(STEPS) == STEPS - 1,
        "truncateds": np.zeros(STEPS, bool),
    }


def _rllib_episode(columns: dict) -> object:
    from ray.rllib.env.single_agent_episode import SingleAgentEpisode

    def rows(name: str) -> list:
        return [map_tree(lambda leaf, t=t: leaf[t], columns[name]) for t in range(STEPS)]

    return SingleAgentEpisode(
        observations=[*rows("obs"), rows("obs")[0]],
        actions=rows("actions"),
        rewards=rows("rewards"),
        extra_model_outputs={name: rows(name) for name in ("action_logp", "action_dist_inputs")},
        terminated=True,
        len_lookback_buffer=0,
    ).to_numpy()


def main() -> None:
    warnings.simplefilter("ignore")
    from ray.rllib.connectors.common import AddObservationsFromEpisodesToBatch, BatchIndividualItems
    from ray.rllib.connectors.learner import AddColumnsFromEpisodesToTrainBatch

    random = np.random.default_rng(0)
    data = [_columns(random) for _ in range(EPISODES)]
    theirs = [_rllib_episode(columns) for columns in data]
    pieces = [
        AddObservationsFromEpisodesToBatch(as_learner_connector=True),
        AddColumnsFromEpisodesToTrainBatch(),
        BatchIndividualItems(),
    ]

    def rllib() -> dict:
        batch: dict = {}
        for piece in pieces:
            batch = piece(rl_module=None, batch=batch, episodes=theirs, shared_data={})
        return batch

    def fresh_episodes() -> list[Episode]:
        """New for each round, so that nothing an earlier round left in them can help."""
        episodes = [Episode() for _ in data]
        for episode, columns in zip(episodes, data, strict=True):
            episode.extend(**columns)
        return episodes

    def ours(episodes: list[Episode]) -> dict:
        batch = Batch()
        batch.add_episodes(episodes)
        return batch.build()

    def time_ours() -> float:
        episodes = fresh_episodes()
        return seconds(lambda: ours(episodes))

    built = ours(fresh_episodes())
    map_tree(np.testing.assert_array_equal, built, {name: rllib()[name] for name in built})
    leaves = list(zip(*([leaf for _, leaf in named_leaves(columns)] for columns in data), strict=True))
    floor = functools.partial(seconds, lambda: [np.concatenate(parts) for parts in leaves])
    costs = interleave({"ours": time_ours, "RLlib": lambda: seconds(rllib), "floor": floor}, rounds=21)
    report("episodes to a batch, against RLlib", costs["RLlib"], costs["ours"], at_least=15)
    report("a bare concatenate of each leaf, against RLlib", costs["RLlib"], costs["floor"])


if __name__ == "__main__":
    main()
