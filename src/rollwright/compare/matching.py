"""Which task in another trainer's logs goes with which run of the other side."""

from __future__ import annotations

import re

from rollwright.compare.runs import Folder, Run
from rollwright.compare.wording import listed
from rollwright.errors import UsageError

_ENV_ID = re.compile(r"([A-Z][A-Za-z0-9-]*-v\d+)(?:_.*)?")  # RL Zoo and CleanRL start a folder's name with it


def logs_by_our_names(ours: Folder, logs: Folder) -> dict[str, Run]:
    """Each task under the names of our runs that it matches: by name, by env, or as the only one."""
    runs = [run for run in ours.runs.values() if run.spec.get("train")] or list(ours.runs.values())
    matched = {run.name: task for run in runs if (task := _task_of(run, logs))}
    envs = {(run.key("env", "id"), run.key("env", "target")) for run in runs}
    # A folder of one task may hold several algorithms.
    tasks = [task for name, task in logs.runs.items() if _plain(name) == _algorithm(runs[0])]
    if not matched and len(tasks := tasks or list(logs.runs.values())) == len(envs) == 1:
        (task,) = tasks
        if ours.lone or not (_envs(task) and runs[0].key("env", "id")):
            matched = {run.name: task for run in runs}
    if not matched:
        theirs = listed([_described(task.name, sorted(_envs(task))) for task in logs.runs.values()])
        own = listed([_described(run.name, [run.key("env", "id")]) for run in runs])
        raise UsageError(
            f"no task in {logs.path} has the name or the env of a run in {ours.path}: there is {theirs} "
            f"against {own}. To compare two anyway, give the task's folder and DIR/runs/<run>"
        )
    used = {task.name for task in matched.values()}
    return {name: task for name, task in logs.runs.items() if name not in used} | matched


def named_as_parts(runs: dict[str, Run], others: dict[str, Run]) -> dict[str, Run]:
    """`task` becomes `task/PPO` where the other side has that, because it holds `task/A2C` too."""
    renamed: dict[str, Run] = {}
    for name, run in runs.items():
        free = (alias for alias in run.aliases if alias in others and alias not in runs | renamed)
        renamed[name if name in others else next(free, name)] = run
    return renamed


def _task_of(run: Run, logs: Folder) -> Run | None:
    env = _plain(str(run.key("env", "id") or ""))

    def fit(task: Run) -> tuple[bool, bool, bool]:
        name, envs = _plain(task.name), set(map(_plain, _envs(task)))
        if env and envs and envs != {env}:
            return False, False, False
        return name == _plain(run.name), env == name or env in envs, name == _algorithm(run)

    best = max(map(fit, logs.runs.values()))
    tasks = [task for task in logs.runs.values() if fit(task) == best and any(best[:2])]
    if len(tasks) > 1:
        names = listed([task.name for task in tasks])
        raise UsageError(
            f"{logs.path} has several tasks for the run {run.name}: {names}; give the folder of one"
        )
    return tasks[0] if tasks else None


def _algorithm(run: Run) -> str:
    return str(run.key("train", "algorithm") or "ppo")  # format 1 has no such key


def _envs(task: Run) -> set[str]:
    """The ids that the folders of its logs are named after."""
    names = (name for seed in task.seeds for name in seed.path.parts[-3:])
    return {found[1] for name in names if (found := _ENV_ID.fullmatch(name))}


def _plain(name: str) -> str:
    """A task may have its workflow in front, and an env's id its module or its namespace."""
    return re.split("[:/]", name)[-1].casefold()


def _described(name: str, envs: list[str]) -> str:
    return f"{name} ({listed(envs)})" if any(envs) and envs != [name] else name
