"""Building a run without running it."""

from __future__ import annotations

import copy
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np

from rollwright import timing
from rollwright.data.context import Context
from rollwright.data.layout import Layout, describe
from rollwright.envs.conformance import check_conformance
from rollwright.envs.gpu.host import on_host
from rollwright.envs.interface import BatchedEnv
from rollwright.errors import UsageError, blamed_on
from rollwright.experiment.file.spec import NoEnvSpec, RunConfig
from rollwright.experiment.run.assembly import for_evaluation, open_env, wrap_env
from rollwright.experiment.run.data import awaited_recording, open_data
from rollwright.experiment.run.evaluation_env import at_start, changes_env, moved_to, preview
from rollwright.experiment.run.info_names import info_faults
from rollwright.experiment.run.periodic import shares_robot
from rollwright.experiment.run.policy import build_policy
from rollwright.experiment.run.timer_names import timer_faults
from rollwright.learn.algorithms import make_learner
from rollwright.learn.interface import RunFacts
from rollwright.policies.agent import Agent
from rollwright.policies.exploration import describe_correction
from rollwright.policies.saved import Checkpoint
from rollwright.policies.spec import CheckpointSpec
from rollwright.recording.video import try_render


def check_run(run: RunConfig) -> list[str]:
    """Lines that describe the run's env and policy, or a UsageError. A robot is asked, never moved."""
    lines = _build(at_start(run)) if not changes_env(run) else _build_both(run)
    for fault in (*timer_faults(run.spec, timing.snapshot()), *info_faults(run.spec)):
        with blamed_on("gate"):
            raise UsageError(fault)
    return lines


def _build_both(run: RunConfig) -> list[str]:
    """One after the other, as both may be the same robot."""
    with tempfile.TemporaryDirectory() as scratch:
        evaluation = preview(run, Path(scratch))
    return [*_build(at_start(run), evaluation), f"evaluate.env: {describe(evaluation.observation_space)}"]


def _build(run: RunConfig, evaluation: BatchedEnv | None = None) -> list[str]:
    spec, no_env = run.spec, isinstance(run.spec.env, NoEnvSpec)
    awaited = awaited_recording(run)
    later = [f"the data comes from the run {awaited!r}, and is checked when it exists"] if awaited else []
    if awaited and no_env:
        return later
    with closing(open_env(run)) as env, tempfile.TemporaryDirectory() as scratch:
        lines = [f"observation: {describe(env.observation_space)}", f"action: {describe(env.action_space)}"]
        shares_robot(run, env, evaluation or env)
        if may_move := not (spec.env.remote or env.hardware or no_env):
            with blamed_on("env"):
                notes = check_conformance(on_host(env))
            lines += ["the env passes the conformance check", *(f"note: {note}" for note in notes)]
            if spec.video and not spec.train:  # with training, wrapping the env tries it
                with blamed_on("video"):
                    try_render(on_host(env), spec.video)
        with closing(wrap_env(env, run, Path(scratch))) as wrapped:
            if isinstance(spec.policy, CheckpointSpec) and spec.policy.run and not run.checkpoint:
                return [
                    *lines,
                    f"the policy comes from the run {spec.policy.run!r}, and is checked when it exists",
                ]
            policy = build_policy(run, wrapped)
            if evaluation and isinstance(policy, Checkpoint):
                moved_to(run, evaluation, policy)
            corrected = isinstance(policy, Checkpoint) and describe_correction(policy, wrapped.signature)
            if spec.train and corrected:
                lines.append(f"SAC learns {corrected}")
            if spec.train and not (awaited or isinstance(policy, Agent)):
                with blamed_on("train"):
                    make_learner(
                        spec.train, policy, wrapped, RunFacts(run.seed, Path(scratch), open_data(run))
                    ).close()
            hosted, agent = for_evaluation(run, env, policy)
            with closing(agent.policy), blamed_on("policy"):
                try_once(agent, hosted, may_move, spec.task)
        return [*lines, f"the {spec.policy.type} policy fits", *later]


def try_once(agent: Agent, env: BatchedEnv, may_move: bool, task: str | None) -> None:
    """Ask for one action, and send it nowhere. A robot's observation is made up, since a reset moves it."""
    count = env.num_envs
    context = Context(np.ones(count, bool), [0] * count, [task] * count)
    if may_move:
        context.observation = env.reset(context.starts, list(range(count)))
    else:
        space = copy.deepcopy(env.observation_space)
        space.seed(0)
        context.observation = Layout(space, "observation").stack([space.sample()] * count)
    try:
        Layout(env.action_space, "action").conform(agent.act(context)[1], count)
    except ValueError as error:
        fault = f"on a {'first' if may_move else 'made-up'} observation: {error}"
        if "action has shape" in fault:
            fault += f" (env.chunk is {agent.pipelines.chunk or 'not set'})"
        raise UsageError(fault) from error
