"""From the `reward:` and `planner:` keys to a wrapped env."""

from __future__ import annotations

import inspect
from pathlib import Path

from rollwright.envs.interface import BatchedEnv
from rollwright.errors import UsageError
from rollwright.imports import find_modules_in, import_target, require
from rollwright.vlm.backend import Backend, FunctionBackend
from rollwright.vlm.camera import Camera
from rollwright.vlm.chat import ChatBackend
from rollwright.vlm.endpoint import Endpoint, Refused
from rollwright.vlm.llama import LlamaCppBackend
from rollwright.vlm.planner import SubtaskPlanner
from rollwright.vlm.progress import ProgressReward
from rollwright.vlm.spec import DEFAULT_MODEL, ModelSpec, PlannerSpec, RewardSpec


def with_vlm(
    env: BatchedEnv,
    reward: RewardSpec | None,
    planner: PlannerSpec | None,
    task: str | None,
    folder: Path,
    source_dir: Path,
) -> BatchedEnv:
    """Wrap `env` in what the run asks for, and load the models. `folder` is the run's."""
    if reward is None and planner is None:
        return env
    if task is None or not task.strip():
        raise UsageError(f"`{'reward' if reward else 'planner'}` needs `task`, the instruction in words")
    if reward is not None and planner is not None:
        planner = _inherit(planner, reward)
    for key, spec in (("reward", reward), ("planner", planner)):
        if spec is not None:  # before a model takes minutes to load
            Camera(env.observation_space, spec.camera, f"{key}.camera")
    planning = open_backend(planner, planner.target, source_dir) if planner and planner.target else None
    if reward is not None:
        scoring = open_backend(reward, reward.scorer, source_dir)
        env = ProgressReward(env, scoring, reward, folder / "vlm")
        if planner and not reward.scorer and _source(planner) == _source(reward):
            planning = planning or scoring
    if planner is not None:
        return SubtaskPlanner(env, planning or open_backend(planner, None, source_dir), planner, task)
    for slot in range(env.num_envs):
        env.set_task(slot, task)
    return env


def open_backend(spec: ModelSpec, target: str | None, source_dir: Path) -> Backend:
    """The user's function if there is a `target`, else the server or the local model."""
    if target is not None:
        find_modules_in(source_dir)
        function = import_target(target)
        try:
            inspect.signature(function).bind("frames", "instruction")
        except TypeError as error:
            raise UsageError(
                f"target {target!r} must take two arguments, pictures and a text: {error}"
            ) from None
        except ValueError:
            pass  # compiled functions have no signature
        return FunctionBackend(function)
    if spec.url is not None:
        return open_server(spec.url, spec.model, spec.timeout_s)
    from rollwright.vlm.local import LocalBackend

    name = spec.model or DEFAULT_MODEL
    folder = source_dir / Path(name).expanduser()
    if name.startswith((".", "/", "~")) and not folder.is_dir():
        raise UsageError(f"the model's folder {folder} does not exist")
    return LocalBackend(str(folder) if folder.is_dir() else name, spec.device)


def open_server(url: str, model: str | None, timeout_s: float) -> Backend:
    """The back end for this kind of server, which its list of models tells."""
    require("PIL.Image", "vlm")
    endpoint = Endpoint(url)
    try:
        listing = endpoint.ask(f"{endpoint.url}/models", None, timeout_s)
    except Refused as error:
        if error.status not in (404, 405, 501):
            raise
        return ChatBackend(endpoint, model, None)
    with endpoint.reading():
        cards = {card["id"]: card for card in listing["data"]}
        if model is None and len(cards) != 1:
            raise UsageError(f"{endpoint.url} serves {list(cards)}; name one with `model`")
        model = model or next(iter(cards))
        # llama.cpp with one model answers to any name.
        is_llama = any(card.get("owned_by") == "llamacpp" for card in cards.values())
        card = cards.get(model, {})
        context = (card.get("meta") or {}).get("n_ctx") if is_llama else card.get("max_model_len")
    kind = LlamaCppBackend if is_llama else ChatBackend
    return kind(endpoint, model, context if type(context) is int else None)


def _source(spec: ModelSpec) -> tuple[str | None, ...]:
    return spec.model, spec.url, spec.device


def _inherit(planner: PlannerSpec, reward: RewardSpec) -> PlannerSpec:
    """Fill what the planner leaves out from the reward."""
    keys = ["camera", "overlap"]
    if planner.target is None and planner.model is None and planner.url is None:
        if planner.device is not None and reward.url is not None:
            raise UsageError("planner.device is for a local model, so name one with planner.model")
        keys += ["model", "url", "device"]
    elif planner.url is None and planner.model is not None:
        keys += ["device"]
    return planner.model_copy(
        update={key: getattr(reward, key) for key in keys if getattr(planner, key) is None}
    )
