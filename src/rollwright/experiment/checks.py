"""Building a run without running it."""

from __future__ import annotations

import tempfile
from contextlib import closing
from pathlib import Path

from rollwright.data.layout import describe
from rollwright.envs.conformance import check_conformance
from rollwright.envs.host import on_host
from rollwright.envs.video import try_render
from rollwright.errors import blamed_on
from rollwright.experiment.assembly import build_policy, dress_env, open_env
from rollwright.experiment.spec import Job
from rollwright.learn.assembly import build_parts
from rollwright.policies.agent import Agent
from rollwright.policies.spec import CheckpointSpec


def check_job(job: Job) -> list[str]:
    """Lines that describe the job's env and policy, or a UsageError. A robot is asked, never moved."""
    spec = job.spec
    with closing(open_env(job)) as env, tempfile.TemporaryDirectory() as scratch:
        lines = [f"observation: {describe(env.observation_space)}", f"action: {describe(env.action_space)}"]
        if not (spec.env.remote or env.hardware):
            with blamed_on("env"):
                notes = check_conformance(on_host(env))
            lines += ["the env passes the conformance check", *(f"note: {note}" for note in notes)]
            if spec.video and not spec.train:  # with training, dressing the env tries it
                with blamed_on("video"):
                    try_render(on_host(env), spec.video)
        with closing(dress_env(env, job, Path(scratch))) as dressed:
            if isinstance(spec.policy, CheckpointSpec) and spec.policy.run and not job.checkpoint:
                return [
                    *lines,
                    f"the policy comes from the run {spec.policy.run!r}, and is checked when it exists",
                ]
            policy = build_policy(job, env)
            if isinstance(policy, Agent):
                policy.policy.close()
            elif spec.train:
                with blamed_on("train"):
                    build_parts(policy, spec.train, dressed.device)
        return [*lines, f"the {spec.policy.type} policy fits"]
