"""Plays the chunks of actions that an openpi server sends.

A blank request goes out before the first episode, so that wrong keys show, and the server compiles, before
anything moves. Its actions are not played. Each slot has its own requests, one after another.
"""

from __future__ import annotations

import math
from collections import deque
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from rollwright.data.context import Context
from rollwright.data.trees import Tree, named_leaves
from rollwright.errors import RollwrightError, UsageError
from rollwright.policies.adapters.host import HostPolicy, misfit
from rollwright.policies.adapters.openpi.codec import encode
from rollwright.policies.adapters.openpi.link import OpenPiLink, ServerError
from rollwright.policies.adapters.openpi.request import Requests
from rollwright.policies.adapters.openpi.spec import OpenPiSpec
from rollwright.timing import Timer
from rollwright.timing.timer import record


class OpenPiPolicy(HostPolicy):
    """An env with chunks gets a reply's first H rows at once. Any other gets them one a step."""

    def __init__(self, spec: OpenPiSpec, observation_space: Space, action_space: Space) -> None:
        if (
            not isinstance(action_space, spaces.Box)
            or action_space.low.dtype.kind != "f"
            or action_space.low.ndim not in (1, 2)
        ):
            raise misfit("an openpi policy does not fit the env's actions", "floats (H, A)", action_space)
        self._chunked = len(action_space.shape) == 2
        if self._chunked and spec.replan_steps is not None:
            raise UsageError(
                "policy.replan_steps is for an env without chunks; env.chunk already sets the rows"
            )
        self._rows = action_space.shape[0] if self._chunked else spec.replan_steps
        self._space = action_space
        self._timeout_s = spec.timeout_s
        self._requests = Requests(spec, observation_space)
        self._plans: dict[int, tuple[str | None, deque[np.ndarray]]] = {}  # by slot: a task, and its actions
        self._prepare = Timer("prepare_request")
        self._link = OpenPiLink(spec.url)
        try:
            self._warm_up(spec.startup_timeout_s)
        except BaseException:
            self.close()
            raise

    def act_on_host(self, observations: Tree, starts: np.ndarray, live: np.ndarray, context: Context) -> Tree:
        actions = np.zeros((len(live), *self._space.shape), self._space.dtype)
        if context.taken_over is not None:
            starts = starts | context.taken_over
        for slot in np.flatnonzero(live).tolist():
            task = context.tasks[slot]
            planned_for, plan = self._plans.get(slot, (None, deque()))
            if starts[slot] or not plan or planned_for != task:
                rows = self._infer(observations, slot, task)
                plan = deque([rows] if self._chunked else rows)
                self._plans[slot] = task, plan
            actions[slot] = plan.popleft()
        return actions

    def close(self) -> None:
        self._link.close()

    def _warm_up(self, timeout_s: float) -> None:
        """One blank request shows a misfit, and has the server compile its model, before anything moves."""
        request = self._requests.blank("wait")
        try:
            self._rows_of(self._link.ask(encode(request), timeout_s)[0])
        except ServerError as error:
            sent = ", ".join(
                f"{key}: {leaf.dtype}{leaf.shape}" if key != "prompt" else key
                for key, leaf in named_leaves(request)
            )
            raise UsageError(
                f"{error}\nDoes policy.inputs give the keys that it expects? It was sent {sent}"
            ) from None

    def _infer(self, observations: Tree, slot: int, task: str | None) -> np.ndarray:
        with self._prepare:
            request = encode(self._requests.build(observations, slot, task))
        reply, round_trip_s = self._link.ask(request, self._timeout_s)
        match reply.get("server_timing"):
            case {"infer_ms": int() | float() | np.floating() as ms} if 0 <= ms < math.inf:
                server_s = min(float(ms) / 1000, round_trip_s)  # the two clocks may run apart
                record("server_inference", server_s)
                record("network", round_trip_s - server_s)
            case _:
                record("round_trip", round_trip_s)
        rows = self._rows_of(reply)
        if not np.isfinite(rows).all():
            raise RollwrightError(
                f"the openpi server {self._link.url} sent actions that hold NaN or infinity"
            )
        return rows

    def _rows_of(self, reply: dict[str, Any]) -> np.ndarray:
        actions = reply.get("actions")
        if not isinstance(actions, np.ndarray) or actions.dtype.kind not in "fiu":
            raise UsageError(
                f"{self._link.url} sent no array of numbers under `actions`; its keys are {list(reply)}"
            )
        rows = np.atleast_2d(actions)
        if rows.shape[1:] != self._space.shape[-1:]:
            problem = "the actions differ"
        elif len(rows) < (self._rows or 1):
            key = "env.chunk" if self._chunked else "policy.replan_steps"
            problem = f"it sends {len(rows)} rows, and {key} asks for {self._rows or 1}"
        else:
            return rows[: self._rows]
        raise misfit(
            f"{self._link.url} does not fit the env: {problem}",
            f"{actions.dtype}{actions.shape}",
            self._space,
        )
