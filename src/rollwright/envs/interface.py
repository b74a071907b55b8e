"""The one batched env interface that the rollout loop drives."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, Literal

import gymnasium
import numpy as np

from rollwright.data.trees import Array, Tree
from rollwright.errors import UsageError


@dataclass(slots=True)
class Step:
    """What one action did in each of N slots. Neither the env nor the receiver changes the arrays later."""

    observation: Tree
    """Leaves of shape (N, ...). Where an episode ended, its final observation."""
    reward: Array
    """(N,) floats, summed over a chunk. Meaningless in the slots named by `missing` or `late`."""
    terminated: Array
    """(N,) bools."""
    truncated: Array
    """(N,) bools. Any cut that is not the task's own end; `info["end_reason"]` may say which."""
    ticks: Array
    """(N,) ints: the ticks that ran. 0 in an idle slot and for an action that never ran."""
    infos: Sequence[Mapping[str, Any]]
    """One mapping a slot."""
    ended: Array | None
    """`terminated | truncated`, or None when the env knows that no episode ended."""
    missing: Array | None = None
    """(N,) bools: rewards that will never be known. None when there are none."""
    late: Mapping[int, Future[float | None]] | None = None
    """Slot to a reward that arrives later. A result of None means missing; an exception ends the run."""
    rows_left: int = 0
    """A robot's rows that have not run. Under prefetch they are about to; of a stale chunk none will."""
    intervened: np.ndarray | None = None
    """(N,) bools: slots in which a hand acted. None if none did. The loop sets it, from the infos."""

    def known_rewards(self) -> np.ndarray:
        """The rewards, with nothing added for those that are missing or late."""
        rewards = np.where(False if self.missing is None else self.missing, 0.0, self.reward)
        rewards[list(self.late or ())] = 0.0
        return rewards


def missing_rewards(infos: Sequence[Mapping[str, Any]]) -> np.ndarray | None:
    """`Step.missing`, from what the envs say in `info["reward_missing"]`."""
    missing = [bool(info.get("reward_missing")) for info in infos] if any(infos) else ()
    return np.array(missing) if True in missing else None


def human_ticks(info: Mapping[str, Any]) -> np.ndarray | None:
    """`info["intervention"]`, if it is one bool for each row of `info["executed"]`, and not an env's own."""
    flags = info.get("intervention")
    return flags if isinstance(flags, np.ndarray) and flags.dtype == bool and "executed" in info else None


def intervened_slots(infos: Sequence[Mapping[str, Any]]) -> np.ndarray | None:
    """`Step.intervened`."""
    for info in infos:
        if "intervention" in info:
            helped = [flags is not None and bool(flags.any()) for flags in map(human_ticks, infos)]
            return np.array(helped) if any(helped) else None
    return None


def read_success(info: Mapping[str, Any]) -> bool | None:
    """Whether the episode with this last info succeeded; None where the env doesn't say."""
    if (value := info.get("is_success")) is None and (value := info.get("success")) is None:
        return None
    flag = np.asarray(value)
    is_number = flag.size == 1 and flag.dtype.kind in "biuf"
    if is_number and np.isnan(flag).any():
        return None
    if not is_number or flag.item() not in (0, 1):
        raise ValueError(
            f"an episode's success must be true or false, 1 or 0, got {value!r:.100}; "
            "if this is no verdict, give the run a `success` rule"
        )
    return bool(flag.item())


def is_set(flag: Any) -> bool:
    """Whether a value of an info is true or 1."""
    if isinstance(flag, int | float | np.generic):
        return bool(flag == 1)
    return getattr(flag, "shape", None) in ((), (1,)) and bool(flag == 1)


class BatchedEnv(ABC):
    """N slots, each playing its own episodes.

    A slot whose episode has ended stays idle until it is reset: it ignores its action, and its row
    has 0 ticks, no reward and no ending. Spaces are those of one slot.
    """

    num_envs: int
    observation_space: gymnasium.Space
    action_space: gymnasium.Space
    tasks: list[str | None]
    """Each slot's current instruction."""
    seedable: bool = True
    """Whether a seed given to `reset` decides that episode, whichever slot plays it."""
    alike: bool | None = True
    """Whether all slots hold the same task. If not, each plays an equal share of an evaluation.

    None if it only seems so. Shares are then fixed, and differ by at most one episode.
    """
    hardware: bool = False
    """Whether actions move a real machine."""
    unpaced: bool = False
    """Whether it is a served simulator whose time stands still between steps."""
    has_operator: bool = False
    """Whether a person can label its episodes. What they said comes as the last `info["operator_label"]`."""
    reward_source: Literal["env", "verdict", "progress"] = "env"
    """Who gives the reward. A `verdict` pays 1 for a success, which ends the episode, and else 0."""
    can_conclude: bool = False
    """Whether it takes `conclude`. Such an env has one slot."""
    rubric: Sequence[str] = ()
    """The task's stages in order, where an operator gives partial credit."""
    has_final_observations: bool = True
    """False where an ended row of `Step.observation` already belongs to the next episode."""
    resets_in_step: bool = False
    """True where `render` shows the next episode as soon as one has ended."""
    late_starts: bool = False
    """True where an unseeded `reset` takes one step: the slot is idle for it, and then its episode starts."""
    device: str | None = None
    """The torch device on which the arrays live; None for numpy."""
    fps: float | None = None
    """Ticks in a second of the env's time, where known."""
    signature: Mapping[str, Any] = MappingProxyType({})
    """What is known of `joint_names`, `units` and `control_hz`. A policy must have been made for the same.

    A simulator adds `obs_groups` and `clip_actions`, as its task's trainer has them.
    """

    @abstractmethod
    def reset(self, slots: Array, seeds: Sequence[int | None] | None = None) -> Tree:
        """Start an episode in each slot of the (N,) mask, and return the observations of all N.

        `seeds` has one entry a slot. Without one, a slot goes on with its own random stream.
        """

    @abstractmethod
    def send(self, actions: Tree) -> None:
        """Start one action in each slot. The leaves have shape (N, ...)."""

    @abstractmethod
    def receive(self) -> Step:
        """Wait for the actions that were sent."""

    @abstractmethod
    def close(self) -> None:
        """Release everything. Safe to call twice, and after an error."""

    def conclude(self) -> None:
        """In place of `send`: end the episode, whose task a model has judged done. `receive` follows."""
        raise NotImplementedError

    def set_task(self, slot: int, task: str) -> None:
        self.tasks[slot] = task

    def request_frames(self, camera: str, interval: int) -> None:
        """Ask for a camera's lossless frames from within chunks: every `interval`th tick's, and the last.

        They arrive as the list `info["frames"][camera]`, where `camera` is the leaf's path, such as
        `images/wrist`. An env whose actions are single ticks sends none: the observation is the frame.
        """
        return

    def request_ticks(self) -> None:
        """Ask for all that `Transition.ticks` needs. Raises a UsageError where that can't be had.

        An env whose actions are single ticks that run as they were sent has nothing to add.
        Any other gives a `Ticks` as `info["ticks"]`.
        """
        return

    def request_info(self, keys: Sequence[str]) -> None:
        """Ask for these keys of the info from within chunks. Otherwise only their last tick tells them."""
        return

    def set_training_steps(self, steps: int) -> None:
        """Tell a curriculum how far the training has come. It is called before each rollout."""
        return

    def hand_over(self) -> None:
        """Let the teleop act alone from the first reset on. Actions that are sent are then ignored."""
        raise UsageError("nobody can act: `policy: {type: operator}` needs a teleop; set env.teleop")

    def use_teleop(self, used: bool) -> None:
        """Turn a local env's teleop off, or on again. A robot's belongs to its operator, and stays."""
        return

    def push_status(self, values: Mapping[str, float], text: str = "") -> None:
        """Show numbers and a line of text to an operator, if there is one. Any thread may call this."""
        return

    def name_episode(self, slot: int, name: str) -> None:
        """Say what the run's files will call the slot's next episode, so that an operator sees the same."""
        return

    def set_scene(self, name: str) -> None:
        """Have an operator set the next episode's scene as it was for the first one with this name."""
        return

    def set_label_key(self, key: str) -> None:
        """Say under which key `corrections` is to give the next episode's label. No operator sees it."""
        return

    def corrections(self, keys: Iterable[str], ask: bool) -> Mapping[str, Mapping[str, Any]]:
        """By key, each label that an operator has changed since its episode ended, as it is now.

        Without `ask`, changes since the last episode's end may be left for the next call.
        """
        return {}

    def review_labels(self) -> None:
        """No episode may follow, so give an operator a moment to correct the last one's label."""
        return

    def push_progress(self, finished: int, total: int, successes: int | None) -> None:
        """Tell an operator how an evaluation stands. `successes` is None where episodes get no verdict."""
        return

    def set_learning(self, learning: bool) -> None:
        """Say that no action will come for a while, so that an episode's clock can pause."""
        return

    def take_stats(self) -> Mapping[str, float]:
        """Numbers that the env gathered since the last call, by stat name."""
        return {}

    def metrics(self) -> Mapping[str, float | None]:
        """Numbers about the env's whole life, for the run's result and its gate."""
        return {}

    def interruptions(self) -> Sequence[Mapping[str, Any]]:
        """Each fault, stop and rejection in the env's life, as a `cause`, its `text` and a `count`.

        An episode that one of them ends has `info["cut_short"] = True`: it is a failure, and has no return.
        """
        return ()

    def render(self, slot: int) -> np.ndarray:
        """One slot's picture, uint8 (H, W, 3)."""
        raise UsageError("this env can't render; record a camera from its observation instead")


class EnvWrapper(BatchedEnv):
    """Passes everything on to the env inside. Subclasses override what they change."""

    def __init__(self, env: BatchedEnv) -> None:
        self.env = env
        self.num_envs = env.num_envs
        self.observation_space = env.observation_space
        self.action_space = env.action_space
        self.tasks = env.tasks
        self.seedable, self.alike = env.seedable, env.alike
        self.hardware |= env.hardware
        self.has_operator, self.rubric, self.can_conclude = env.has_operator, env.rubric, env.can_conclude
        self.reward_source, self.unpaced = env.reward_source, env.unpaced
        self.has_final_observations = env.has_final_observations
        self.resets_in_step = env.resets_in_step
        self.late_starts = env.late_starts
        self.device = env.device
        self.fps = env.fps
        self.signature = env.signature

    def reset(self, slots: Array, seeds: Sequence[int | None] | None = None) -> Tree:
        return self.env.reset(slots, seeds)

    def send(self, actions: Tree) -> None:
        self.env.send(actions)

    def receive(self) -> Step:
        return self.env.receive()

    def close(self) -> None:
        self.env.close()

    def conclude(self) -> None:
        self.env.conclude()

    def set_task(self, slot: int, task: str) -> None:
        self.env.set_task(slot, task)

    def request_frames(self, camera: str, interval: int) -> None:
        self.env.request_frames(camera, interval)

    def request_ticks(self) -> None:
        self.env.request_ticks()

    def request_info(self, keys: Sequence[str]) -> None:
        self.env.request_info(keys)

    def set_training_steps(self, steps: int) -> None:
        self.env.set_training_steps(steps)

    def hand_over(self) -> None:
        self.env.hand_over()

    def use_teleop(self, used: bool) -> None:
        self.env.use_teleop(used)

    def push_status(self, values: Mapping[str, float], text: str = "") -> None:
        self.env.push_status(values, text)

    def name_episode(self, slot: int, name: str) -> None:
        self.env.name_episode(slot, name)

    def set_scene(self, name: str) -> None:
        self.env.set_scene(name)

    def set_label_key(self, key: str) -> None:
        self.env.set_label_key(key)

    def corrections(self, keys: Iterable[str], ask: bool) -> Mapping[str, Mapping[str, Any]]:
        return self.env.corrections(keys, ask)

    def review_labels(self) -> None:
        self.env.review_labels()

    def push_progress(self, finished: int, total: int, successes: int | None) -> None:
        self.env.push_progress(finished, total, successes)

    def set_learning(self, learning: bool) -> None:
        self.env.set_learning(learning)

    def take_stats(self) -> Mapping[str, float]:
        return self.env.take_stats()

    def metrics(self) -> Mapping[str, float | None]:
        return self.env.metrics()

    def interruptions(self) -> Sequence[Mapping[str, Any]]:
        return self.env.interruptions()

    def render(self, slot: int) -> np.ndarray:
        return self.env.render(slot)
