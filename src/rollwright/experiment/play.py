"""Watching a checkpoint play the env of its run, in the env's own window or as videos."""

from __future__ import annotations

import inspect
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from rollwright.config.document import Document
from rollwright.config.nodes import build
from rollwright.envs.spec import EnvSpec
from rollwright.errors import UsageError
from rollwright.experiment.file.layers import layered
from rollwright.experiment.file.spec import RunConfig, RunSpec
from rollwright.experiment.run.assembly import for_evaluation, open_env, wrap_env
from rollwright.experiment.run.policy import build_policy
from rollwright.imports import find_modules_in, import_target
from rollwright.policies.saved import LAST, checkpoint_file
from rollwright.recording.video import VideoRecorder
from rollwright.results.folder import RunFolder
from rollwright.rollout.evaluation import EpisodeQueue, play
from rollwright.rollout.loop import RolloutLoop

_KEPT = ("env", "task", "success", "planner", "video")
_DISPLAYS = ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER")
_NO_ROBOT = (
    "play never moves a robot. Evaluate the checkpoint with `rollwright run`, "
    "or name a simulator here, as in env.id=... or env.target=..."
)


def play_checkpoint(
    path: Path, overrides: Sequence[str], episodes: int, seed: int | None, videos: Path | None
) -> Iterator[dict[str, Any]]:
    """Yield each episode's line as it ends. With the run's own seed they are its evaluation's episodes."""
    if videos and any(videos.glob("episode-*.mp4")):
        raise UsageError(f"{videos} holds videos, which are never overwritten; choose another --video")
    checkpoint, result = _find(path)
    config = _config(checkpoint, result, overrides, episodes, seed, videos is not None)
    with ExitStack() as stack:
        env = open_env(config)
        stack.callback(lambda: env.close())  # as it is wrapped by then
        if env.hardware:
            raise UsageError(_NO_ROBOT)
        env = wrap_env(env, config, Path(stack.enter_context(tempfile.TemporaryDirectory())))
        env, agent = for_evaluation(config, env, build_policy(config, env))
        stack.callback(agent.policy.close)
        if train := result.get("spec", {}).get("train"):  # a curriculum's end, as in the evaluation
            env.set_training_steps(train.get("steps") or train["updates"])
        queue, recorders = EpisodeQueue(env, episodes, config.seed), []
        if videos and (video := config.spec.video):
            recorder = VideoRecorder.of_evaluation(env, video, videos, queue.playing.__getitem__)
            recorders.append(stack.enter_context(closing(recorder)))
        yield from play(
            RolloutLoop(env, agent, recorders, training=False, scoring=config.spec.scoring), queue
        )


def _config(
    checkpoint: Path,
    result: dict[str, Any],
    overrides: Sequence[str],
    episodes: int,
    seed: int | None,
    films: bool,
) -> RunConfig:
    stored = result.get("spec", {})
    keys = {key: stored[key] for key in _KEPT if stored.get(key)}
    base = Document(build(keys, f"the run of {checkpoint}", ()), "")
    of_evaluation = {"env": (stored.get("evaluate") or {}).get("env") or {}}
    base = layered(Document(build(of_evaluation, base.root.origin, ()), ""), base)
    base = base.with_value(("env",), base.at("env").without("num_envs", "workers", "teleop"))
    given = Document(build({}, "", ()), "").with_overrides(overrides)
    if others := [key for key in given.data if key not in _KEPT]:
        raise given.error(
            others[:1], f"play takes overrides of {', '.join(_KEPT)}, such as env.id=CartPole-v1"
        )
    document = layered(given, base)
    if not any(document.at("env", key).data for key in ("id", "target", "remote")):
        raise UsageError(f"nothing beside {checkpoint} names its env; add one, as in env.id=CartPole-v1")
    video = {**(document.at("video").data or {}), "episodes": "all", "training_every": None}
    policy = {"type": "checkpoint", "path": str(checkpoint.absolute())}
    for key, value in {
        "policy": policy,
        "evaluate": {"episodes": episodes},
        "video": video if films else None,
    }.items():
        document = document.with_value((key,), value)
    spec = document.validate(RunSpec)
    if spec.env.remote:  # before any connection
        raise UsageError(_NO_ROBOT)
    find_modules_in(Path.cwd())
    if not (spec.video and spec.video.cameras):
        spec = spec.model_copy(update={"env": _drawing(spec.env, films)})
    seed = result.get("seed", 0) if seed is None else seed
    return RunConfig(experiment="play", name="play", seed=seed, spec=spec, source_dir=str(Path.cwd()))


def _find(path: Path) -> tuple[Path, dict[str, Any]]:
    """The checkpoint's file, and the result of the run that it lies in, if any."""
    if runs := sorted(found.parent.parent for found in path.glob(f"runs/*/seed-*/checkpoint/{LAST}")):
        if len(runs) > 1:
            raise UsageError(
                f"{path} holds {len(runs):,} checkpoints; name one run's folder, such as {runs[0]}"
            )
        path = runs[0]
    folder = path.parent if path.is_file() else path
    run = RunFolder(folder.absolute().parent if folder.absolute().name == "checkpoint" else folder)
    if not (file := checkpoint_file(path)).is_file():
        raise UsageError(f"there is no checkpoint at {file}")
    return file, run.read_result() or {}


def _drawing(env: EnvSpec, films: bool) -> EnvSpec:
    """The env with the `render_mode` that is needed, if it takes one."""
    if not films and sys.platform == "linux" and not any(map(os.environ.get, _DISPLAYS)):
        raise UsageError("there is no display to open a window on; add --video DIR")
    if env.target and not env.setup:  # an app's setup must come before the import
        parameters = inspect.signature(import_target(env.target)).parameters.values()
        if not any(p.name == "render_mode" or p.kind is p.VAR_KEYWORD for p in parameters):
            if films:
                return env
            raise UsageError(f"{env.target} takes no render_mode, so it opens no window; add --video DIR")
    return env.model_copy(update={"kwargs": {**env.kwargs, "render_mode": "rgb_array" if films else "human"}})
