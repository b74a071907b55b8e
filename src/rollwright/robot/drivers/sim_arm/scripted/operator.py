"""A scripted stand-in for a person at the `pick` task: when it takes the arm, and when it hands back."""

from __future__ import annotations

import math
from collections import deque
from typing import Any

import numpy as np

from rollwright.errors import UsageError
from rollwright.robot.drivers.sim_arm.driver import SimArm
from rollwright.robot.drivers.sim_arm.env import SimArmEnv
from rollwright.robot.drivers.sim_arm.pick.model import BOWL_FOOT_RADIUS
from rollwright.robot.drivers.sim_arm.pick.task import LIFTED_M, Scene
from rollwright.robot.drivers.sim_arm.scripted.motion import Motion

_PROGRESS_M, _SETBACK_M = 0.01, 0.1  # changes in `_work_left` that count as such
_STAGE_M = 0.15  # what a grasp, or a release in the bowl, is worth
_SHORTEST_HELP_S = 1.0
_HAND_BACKS = 2  # in an episode; after that it finishes the task


class ScriptedOperator:
    """A `Teleop` for `sim-arm` with `task: pick`, slow and imprecise as a person is.

    It acts alone until a policy has proposed a row in the episode. From then on it takes over when the task
    goes backwards or stalls, and hands back once the cube is lifted or in the bowl. Its clock is the
    simulator's, so it behaves alike at any rate, paced or not. On a served arm it keeps its hands off in a
    trial, as a person would: its impatience would turn a slow success into a failure.

    Args:
        env, arm: Where it sees the scene. A local env gives the one, and the robot server the other.
        speed: Of the hand, in metres a second. It drifts around this.
        reaction_s: How old its view of the cube is. Each episode varies it by up to a quarter.
        aim_error_m: The standard deviation of its first aim, which it corrects as it comes near.
        patience_s: How long it watches a policy make no progress.
        seed: Tells operators apart. With the episode's seed, it decides all that is random.
    """

    def __init__(
        self,
        env: Any = None,
        arm: Any = None,
        *,
        speed: float = 0.2,
        reaction_s: float = 0.25,
        aim_error_m: float = 0.015,
        patience_s: float = 1.5,
        seed: int = 0,
    ) -> None:
        numbers = {"speed": speed, "reaction_s": reaction_s, "aim_error_m": aim_error_m}
        for name, value in {**numbers, "patience_s": patience_s}.items():
            if type(value) not in (int, float) or not 0 < value < math.inf:
                raise UsageError(f"the scripted operator's `{name}` must be a positive number, got {value!r}")
        if type(seed) is not int or seed < 0:
            raise UsageError(f"the scripted operator's `seed` must be a whole number from 0, got {seed!r}")
        self._speed, self._reaction_s, self._aim_error_m = speed, reaction_s, aim_error_m
        self._patience_s, self._seed = patience_s, seed
        self._look = _find_arm(env, arm).scene
        self._look()  # refuses another task before anything moves
        self._in_trial = arm.in_trial if arm is not None else lambda: False
        self._views: deque[Scene] = deque()
        self._has_policy = False

    def reset(self) -> None:
        self._views.clear()

    def read(self, observation: Any, proposed: Any) -> np.ndarray | None:
        if self._in_trial():
            return None
        now, views = self._look(), self._views
        if not views or now.seed != views[-1].seed or now.time_s < views[-1].time_s:
            self._begin_episode(now)
        dt = now.time_s - views[-1].time_s
        views.append(now)
        while len(views) > 1 and views[1].time_s <= now.time_s - self._delay_s:
            views.popleft()
        seen = views[0]

        if proposed is not None and not self._has_policy:
            self._has_policy = True
            self._watch(seen)
        if self._motion is None:
            if not self._has_policy or self._policy_needs_help(seen):
                self._take_over(now)
        elif self._has_policy and self._has_helped(seen):
            self._watch(seen)
        if self._motion is None:
            return None
        reacting = now.time_s - self._began_s < self._delay_s
        return self._motion.step(now, seen, 0.0 if reacting else dt)

    def _begin_episode(self, now: Scene) -> None:
        self._views.clear()
        self._views.append(now)
        self._random = np.random.default_rng([self._seed, now.seed])
        self._delay_s = self._reaction_s * self._random.uniform(0.75, 1.25)
        self._began_s, self._has_policy, self._helps = now.time_s, False, 0
        self._watch(now)

    def _watch(self, seen: Scene) -> None:
        self._motion: Motion | None = None
        self._least_work, self._progressed_s = _work_left(seen), seen.time_s

    def _take_over(self, now: Scene) -> None:
        self._motion = Motion(now, self._random, self._speed, self._aim_error_m)
        self._taken = now
        self._helps += self._has_policy

    def _policy_needs_help(self, seen: Scene) -> bool:
        work = _work_left(seen)
        if work < self._least_work - _PROGRESS_M:
            self._least_work, self._progressed_s = work, seen.time_s
        return work > self._least_work + _SETBACK_M or seen.time_s - self._progressed_s > self._patience_s

    def _has_helped(self, seen: Scene) -> bool:
        if self._helps > _HAND_BACKS or seen.time_s - self._taken.time_s < _SHORTEST_HELP_S:
            return False
        lifted = seen.held and seen.cube[2] > LIFTED_M
        return (lifted and not self._taken.held) or (seen.delivered and not seen.held)


def _find_arm(env: Any, arm: Any) -> SimArm:
    device = arm.driver if arm is not None else getattr(env, "unwrapped", env)
    driver = device._arm if isinstance(device, SimArmEnv) else device
    if not isinstance(driver, SimArm):
        raise UsageError(
            f"the scripted operator needs sim-arm with `task: pick`, got {type(driver).__name__}"
        )
    return driver


def _work_left(scene: Scene) -> float:
    """Metres of travel to the end, and more for each stage to come. It falls as a good attempt goes on."""
    to_bowl = math.dist(scene.cube[:2], scene.bowl[:2])
    if scene.held:
        return to_bowl + _STAGE_M
    if scene.carried and to_bowl < BOWL_FOOT_RADIUS:  # in the bowl, or falling into it
        return 0.0
    return math.dist(scene.grip, scene.cube) + to_bowl + 2 * _STAGE_M
