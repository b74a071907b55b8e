"""How the scripted operator moves the arm: slowly, unevenly, and with an aim that it has to correct.

It steers in the arm's own terms, a point being (around the base, out from it, up), all in metres.
"""

from __future__ import annotations

import enum
import math

import numpy as np

from rollwright.robot.drivers.sim_arm.pick.model import (
    BOWL_FOOT_RADIUS,
    BOWL_RIM_RADIUS,
    CUBE_HALF,
    OPEN,
    joints_for,
)
from rollwright.robot.drivers.sim_arm.pick.task import Scene

_ARC_M = 0.3  # for each radian around the base: the middle of the work space
_TRAVEL_M, _RELEASE_M, _PRESSING_M = 0.095, 0.05, 0.047  # heights; the hand stands on the cube at 0.055
_ALIGNED_M, _FUNNEL_SLOPE = 0.01, 2.5  # the hand is this much higher for being further from its aim
_CLOSE_LOOK_M, _GLANCE_S = 0.07, 0.35  # so near its aim, it corrects the aim so often
_LEAD_M = 0.04  # the most that the target leads the hand, which a speed limit or the table may hold back
_SLOWING_S, _INERTIA_S, _PACE_DRIFT_S = 0.17, 0.08, 0.7
_GRIPPER_RAD_PER_S = 1.8
_WALL_M = (BOWL_FOOT_RADIUS + BOWL_RIM_RADIUS) / 2
_NO_ROOM_M, _ROOM_M = 0.05, 0.076  # for a jaw, from the bowl's wall to the cube's centre


class Phase(enum.Enum):
    REACH = enum.auto()
    CLOSE = enum.auto()
    CARRY = enum.auto()
    RELEASE = enum.auto()
    BACK_OFF = enum.auto()
    PRESS = enum.auto()  # on a cube that is too near the bowl's wall to grasp,
    DRAG = enum.auto()  # and pull it clear


class Motion:
    """One spell at the controls, from wherever the arm and the cube are."""

    def __init__(self, now: Scene, random: np.random.Generator, speed: float, aim_error_m: float) -> None:
        self._random, self._speed, self._aim_error_m = random, speed, aim_error_m
        self._point, self._velocity = _hand(now), np.zeros(3)
        self._gripper = 0.0 if now.held else float(now.pose[-1])
        self._pace = random.normal()
        self._begin(Phase.CARRY if now.held else Phase.REACH)

    def _begin(self, phase: Phase) -> None:
        self._phase = phase
        self._phase_s = self._aligned_s = self._glance_s = 0.0
        self._miss = self._random.normal(0, self._aim_error_m, 2)

    def step(self, now: Scene, seen: Scene, dt: float) -> np.ndarray:
        """The joints' next target. It feels where its hand is `now`, but has `seen` the rest a moment ago."""
        self._phase_s += dt
        hand = _hand(now)
        if (phase := self._next_phase(hand, seen)) is not self._phase:
            self._begin(phase)
        self._move(self._goal(hand, now, seen, dt), hand, dt)
        wanted = OPEN if phase in (Phase.REACH, Phase.RELEASE, Phase.BACK_OFF) else 0.0
        self._gripper += min(max(wanted - self._gripper, -_GRIPPER_RAD_PER_S * dt), _GRIPPER_RAD_PER_S * dt)
        around, out, up = self._point.tolist()
        return joints_for(around / _ARC_M, out, up, self._gripper)

    def _next_phase(self, hand: np.ndarray, seen: Scene) -> Phase:
        aligned = self._aligned_s > 0
        match self._phase:
            case Phase.REACH if seen.delivered:
                return Phase.BACK_OFF
            case Phase.REACH if _from_wall(seen) < _NO_ROOM_M and seen.cube[2] < 1.1 * CUBE_HALF:
                return Phase.PRESS
            case Phase.REACH if aligned and hand[2] < seen.cube[2] + 0.012:
                return Phase.CLOSE
            case Phase.PRESS if aligned and hand[2] < _PRESSING_M + 0.01:
                return Phase.DRAG
            case Phase.DRAG if self._phase_s > 0.6:
                return Phase.BACK_OFF
            case Phase.REACH | Phase.PRESS if self._aligned_s > 1.2:  # a jaw has landed on something
                return Phase.BACK_OFF
            case Phase.CLOSE if seen.held:
                return Phase.CARRY
            case Phase.CLOSE if self._phase_s > 1.2:
                return Phase.BACK_OFF
            case Phase.CARRY if not seen.held and self._phase_s > 0.4:
                return Phase.REACH
            case Phase.CARRY if (aligned and hand[2] < _RELEASE_M + 0.012) or self._aligned_s > 1.2:
                return Phase.RELEASE
            case Phase.RELEASE if self._phase_s > 0.4:
                return Phase.BACK_OFF
            case Phase.BACK_OFF if self._phase_s > 0.6 and not seen.delivered:
                return Phase.REACH
        return self._phase

    def _goal(self, hand: np.ndarray, now: Scene, seen: Scene, dt: float) -> np.ndarray:
        cube = _polar(seen.cube)
        match self._phase:
            case Phase.REACH:
                off_centre = min(max(_ROOM_M - _from_wall(seen), 0.0), CUBE_HALF)  # so as to miss the rim
                height = cube[2] + 0.003 if now.pose[-1] > 0.8 * OPEN else min(hand[2], _TRAVEL_M)
                return self._come_down_on(cube[:2] + off_centre * _away_from_wall(seen), height, hand, dt)
            case Phase.CARRY:
                return self._come_down_on(_polar(seen.bowl)[:2], _RELEASE_M, hand, dt)
            case Phase.BACK_OFF:
                return np.array([*self._point[:2], _TRAVEL_M])
            case Phase.PRESS:
                height = _PRESSING_M if now.pose[-1] < 0.2 * OPEN else _TRAVEL_M
                return self._come_down_on(cube[:2], height, hand, dt)
            case Phase.DRAG:
                return np.array([*(self._point[:2] + 0.015 * _away_from_wall(seen)), _PRESSING_M])
        return self._point

    def _come_down_on(self, place: np.ndarray, height: float, hand: np.ndarray, dt: float) -> np.ndarray:
        """Travel high, and sink as the aim comes near. A hand that is too low rises before it travels."""
        way = place + self._miss - self._point[:2]
        distance = math.hypot(*way)
        self._aligned_s += dt * (distance < _ALIGNED_M or self._aligned_s > 0)
        self._glance_s += dt * (distance < _CLOSE_LOOK_M)
        if self._glance_s > _GLANCE_S:
            self._glance_s -= _GLANCE_S
            self._miss = 0.3 * self._miss + self._random.normal(0, 0.15 * self._aim_error_m, 2)
        height = min(height + _FUNNEL_SLOPE * max(0.0, distance - _ALIGNED_M), max(height, _TRAVEL_M))
        clear = min(max(1.3 - (height - hand[2]) / 0.03, 0.0), 1.0)
        return np.array([*(self._point[:2] + clear * way), height])

    def _move(self, goal: np.ndarray, hand: np.ndarray, dt: float) -> None:
        kept = math.exp(-dt / _PACE_DRIFT_S)
        self._pace = kept * self._pace + math.sqrt(1 - kept**2) * self._random.normal()
        speed = self._speed * math.exp(0.25 * self._pace)
        wanted = _shortened((goal - self._point) / max(_SLOWING_S, dt), speed)
        self._velocity += (wanted - self._velocity) * (1 - math.exp(-dt / _INERTIA_S))
        self._point = hand + _shortened(self._point + self._velocity * dt - hand, _LEAD_M)


def _shortened(vector: np.ndarray, length: float) -> np.ndarray:
    return vector * (length / max(math.hypot(*vector), length))


def _polar(point: np.ndarray) -> np.ndarray:
    x, y, z = point.tolist()
    return np.array([_ARC_M * math.atan2(y, x), math.hypot(x, y), z])


def _hand(scene: Scene) -> np.ndarray:
    """Out is negative where the arm leans back over its base."""
    (x, y, z), bearing = scene.grip.tolist(), float(scene.pose[0])
    return np.array([_ARC_M * bearing, x * math.cos(bearing) + y * math.sin(bearing), z])


def _from_wall(scene: Scene) -> float:
    return abs(math.dist(scene.cube[:2], scene.bowl[:2]) - _WALL_M)


def _away_from_wall(scene: Scene) -> np.ndarray:
    away = (_polar(scene.cube) - _polar(scene.bowl))[:2]
    inside = math.dist(scene.cube[:2], scene.bowl[:2]) < _WALL_M
    return (-away if inside else away) / max(math.hypot(*away), 1e-6)
