"""The `env` key of a run."""

from __future__ import annotations

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from rollwright.config.foreign_keys import HINTS
from rollwright.config.schema import Schema


class TeleopSpec(Schema):
    """A hand that may act in the policy's place. Each env gets its own."""

    target: str
    """`module:Class` with `read(observation, proposed)`. It gets its `env` if it has that parameter."""
    kwargs: dict[str, Any] = Field(default_factory=dict)
    """Further keyword arguments of the class."""

    @model_validator(mode="before")
    @classmethod
    def _no_device(cls, keys: Any) -> Any:
        if isinstance(keys, dict) and "type" in keys:
            raise ValueError("a device with a `type` belongs in a robot file; a local env takes a `target`")
        return keys


class WrapperSpec(Schema):
    """A Gymnasium wrapper."""

    target: str
    """`module:callable` that takes the env as its first argument, and returns the wrapped one."""
    kwargs: dict[str, Any] = Field(default_factory=dict)
    """Its further keyword arguments."""


class EnvSpec(Schema):
    """Where the policy acts. Give one of `id`, `target` and `remote`."""

    foreign_keys = HINTS

    id: str | None = None
    """A registered Gymnasium id, such as CartPole-v1. With `module:` before it, that is imported first."""
    target: str | None = None
    """`module:callable` that returns a Gymnasium env or vector env, an SB3 VecEnv or a simulator's env."""
    remote: str | None = None
    """HOST:PORT of a robot server."""
    kwargs: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments of the env."""
    wrappers: list[WrapperSpec] = Field(default_factory=list, max_length=100)
    """Put around each env, the first innermost. They see single ticks, also under `chunk`."""
    num_envs: int = Field(1, ge=1, le=65_536)
    """How many copies step together. A vector env brings its own number."""
    vector: Literal["envpool", "native"] | None = None
    """Step all copies of `id` in one call: in EnvPool, or in the vector env that the id has registered."""
    chunk: int | None = Field(None, ge=1, le=10_000)
    """Ticks in one action. The reward is their sum, and the observation the last one."""
    workers: Annotated[int, Field(ge=0, le=1024)] | Literal["auto"] = 0
    """Processes that hold all the envs, so that a crash stays there. 0 steps them in the run's own process.

    `auto` is for speed, and isolates nothing. The run makes every env itself and times its steps. If more
    cores would help, workers make copies of some envs, repeat their steps so far, and take them over if all
    came out the same. Results don't depend on a number, unless envs share state such as `np.random`.
    """
    worker_timeout_s: float = Field(300, gt=0)
    """A worker that is silent for this long counts as hung."""
    max_episode_steps: int | None = Field(None, ge=1)
    """Truncate episodes after this many ticks, in place of the env's registered limit."""
    seedable: bool = True
    """False if `reset(seed=...)` does not decide the episode. Each env then plays a fixed share of them."""
    alike: bool | None = None
    """Whether all envs hold the same task. If not, each plays an equal share and gets a score of its own.

    By default they are if one id or function made them all, and they look the same.
    """
    seed_kwarg: str | None = Field(None, min_length=1)
    """The keyword argument through which the env is made with a seed, which follows from the run's."""
    episode_statistics: bool = False
    """Take episodes, returns and lengths from the env's own `info["episode"]`, as under Atari's wrappers."""
    info_keys: list[Annotated[str, Field(min_length=1)]] = Field(default_factory=list, max_length=1000)
    """Keys of the info to log as `Info/<key>`, each a mean over the steps that have it."""
    setup: str | None = None
    """`module:callable` to call before anything else is imported, to start a simulator's app."""
    teleop: TeleopSpec | None = None
    """A hand, read just before each tick. A run that trains evaluates without it."""

    @property
    def fixed_workers(self) -> int:
        """The workers that must be used. Under `auto` none must."""
        return 0 if self.workers == "auto" else self.workers

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if [self.id, self.target, self.remote].count(None) != 2:
            raise ValueError("expected exactly one of id, target and remote")
        if self.remote and self.num_envs > 1:
            raise ValueError("a remote robot is one env; num_envs must be 1")
        if self.remote and (self.fixed_workers or self.max_episode_steps):
            raise ValueError("workers and max_episode_steps don't apply to a remote robot")
        if self.remote and (self.seed_kwarg or self.episode_statistics):
            raise ValueError("seed_kwarg and episode_statistics don't apply to a remote robot")
        if self.remote and self.wrappers:
            raise ValueError("wrappers don't apply to a remote robot; use connectors, and `wrappers: []`")
        if self.remote and self.teleop:
            raise ValueError("a remote robot's teleop is read beside the arm; name it in the robot file")
        if self.seed_kwarg in self.kwargs:
            raise ValueError(f"kwargs fixes {self.seed_kwarg!r}, which seed_kwarg is to set; leave it out")
        if self.fixed_workers > self.num_envs:
            raise ValueError(f"{self.workers} workers are more than the {self.num_envs} envs of num_envs")
        return self

    @model_validator(mode="after")
    def _fits_vector(self) -> Self:
        if self.vector and not self.id:
            raise ValueError("vector needs an id; a target that returns a vector env needs no such key")
        for key in ("wrappers", "chunk", "teleop", "workers") if self.vector else ():
            if getattr(self, key) and getattr(self, key) != "auto":
                raise ValueError(f"{key} needs single envs, and `vector` steps all as one; leave one out")
        if self.vector == "envpool" and (self.seed_kwarg or self.episode_statistics):
            raise ValueError(
                "EnvPool is seeded from the run, and keeps no statistics; "
                "leave out seed_kwarg and episode_statistics"
            )
        return self
