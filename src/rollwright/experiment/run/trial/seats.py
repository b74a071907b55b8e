"""One env, and each run's view of it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial

from rollwright.envs.interface import BatchedEnv, EnvWrapper
from rollwright.errors import UsageError, blamed_on
from rollwright.experiment.file.spec import RunConfig
from rollwright.experiment.run.assembly import open_env
from rollwright.experiment.run.evaluation_env import blamed_on_evaluation


class Seat(EnvWrapper):
    """The shared env with one run's chunk and task. `take` it before each of that run's episodes."""

    def __init__(self, env: BatchedEnv, adjust: Callable[[], None] = lambda: None) -> None:
        adjust()
        super().__init__(env)
        self.alike = True
        self._adjust = adjust
        self._task: str | None = None
        self._episode = ""

    def take(self, episode: str) -> None:
        """The operator sees `episode` in place of the index in the run's files."""
        self._adjust()
        self._episode = episode
        if self._task is not None and self._task != self.tasks[0]:
            self.env.set_task(0, self._task)

    def set_task(self, slot: int, task: str) -> None:
        self.env.set_task(slot, task)
        self._task = task

    def name_episode(self, slot: int, name: str) -> None:
        self.env.name_episode(slot, self._episode)


def for_one_env(run: RunConfig) -> RunConfig:
    """The run as it plays in a trial: in one env, with its training behind it."""
    env = run.spec.env.model_copy(update={"num_envs": 1, "workers": 0})
    return run.model_copy(update={"spec": run.spec.model_copy(update={"env": env, "train": None})})


def open_seats(runs: Sequence[RunConfig], episodes_done: int, stack: ExitStack) -> list[Seat]:
    """A robot has one client. A simulator's chunk is part of it, so it is made once for each chunk."""
    envs: dict[int | None, BatchedEnv] = {}
    seats = []
    for run in runs:
        spec = run.spec.env
        key = None if spec.remote else spec.chunk
        with blamed_on_run(run), blamed_on_evaluation(run), blamed_on("env"):
            if key not in envs:
                if any(env.hardware for env in envs.values()):
                    raise UsageError("a real machine is opened once, so a trial's runs need the same chunk")
                envs[key] = stack.enter_context(closing(open_env(for_one_env(run), episodes_done)))
            if envs[key].num_envs > 1:
                raise UsageError("a trial plays one episode at a time; give a target that makes one env")
            seats.append(_robots_seat(envs[key], run) if spec.remote else Seat(envs[key]))
    return seats


def _robots_seat(robot: BatchedEnv, run: RunConfig) -> Seat:
    from rollwright.robot.client.slot import RemoteSlot

    assert isinstance(robot, RemoteSlot)
    pacing = robot.pacing(run.spec.env.chunk, run.spec.env.kwargs.get("prefetch", False))
    return Seat(robot, partial(robot.use_pacing, pacing))


@contextmanager
def blamed_on_run(run: RunConfig) -> Iterator[None]:
    """Put the run's name before the keys of a mistake, so that the command can find its line."""
    try:
        yield
    except UsageError as error:
        error.keys = (run.name, *(error.keys or ()))
        raise
