"""The keys of one run."""

from __future__ import annotations

import contextlib
import hashlib
import json
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    SerializerFunctionWrapHandler,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    field_serializer,
    field_validator,
    model_validator,
)

from rollwright.classifier.spec import AnyRewardSpec
from rollwright.config.document import Document
from rollwright.config.foreign_keys import HINTS
from rollwright.config.nodes import build
from rollwright.config.schema import Schema
from rollwright.connectors.spec import ConnectorsSpec
from rollwright.envs.spec import EnvSpec
from rollwright.experiment.file.layers import layered
from rollwright.gate.spec import GateSpec
from rollwright.learn.algorithms import TrainSpec, acts_in_env
from rollwright.learn.sac.spec import NETWORK, SacSpec
from rollwright.policies.frozen import ForeignSpec
from rollwright.policies.spec import TRAINABLE, MlpSpec, PolicySpec
from rollwright.recording.spec import RecordSpec, VideoSpec
from rollwright.rollout.spec import EvaluateSpec, Scoring, SuccessSpec
from rollwright.vlm.spec import PlannerSpec

MOVES_ROBOT = (
    "evaluate.every would move the robot for more episodes, with policies that are half trained; "
    "if you mean it, set `evaluate.allow_robot: true`"
)


class Resources(Schema):
    """What a run asks of a Ray cluster."""

    cpus: float = Field(1, ge=0)
    gpus: float = Field(0, ge=0)


class NoEnvSpec(EnvSpec):
    """The `env` of a run that imitates and names none. Its first dataset says what the env was like."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        return self


class _EvaluationEnv(Schema):
    env: EnvSpec


def _evaluation_env(env: EnvSpec, evaluate: EvaluateSpec | None) -> EnvSpec:
    if not (evaluate and evaluate.env):
        return env
    own, base = ({"env": keys} for keys in (evaluate.env, env.model_dump(mode="json", exclude_defaults=True)))
    merged = layered(*(Document(build(keys, "evaluate", ()), "") for keys in (own, base)))
    return _EvaluationEnv.model_validate(merged.data).env


class RunSpec(Schema):
    """Train a policy, evaluate it, or both."""

    foreign_keys = HINTS

    env: EnvSpec
    policy: PolicySpec = MlpSpec()
    """What acts. The default, when training, is the built-in `mlp`."""
    connectors: ConnectorsSpec = ConnectorsSpec()
    seeds: list[Annotated[int, Field(ge=0, lt=2**32)]] = Field([0], min_length=1)
    """The run is made once for each."""
    task: str | None = Field(None, min_length=1, max_length=2000)
    """The instruction, for the policy, the reward model and the operator."""
    reward: AnyRewardSpec | None = None
    planner: PlannerSpec | None = None
    success: SuccessSpec | None = None
    train: TrainSpec | None = None
    evaluate: EvaluateSpec | None = None
    video: VideoSpec | None = None
    record: RecordSpec | None = None
    gate: GateSpec | None = None
    device_timing: bool | Literal["nvtx"] = False
    """Time each block on the GPU too. `nvtx` also names the blocks for Nsight Systems."""
    timeout_s: float | None = Field(None, gt=0)
    """End the run after this long."""
    startup_timeout_s: float = Field(1800, gt=0)
    """End the run if its env and policy take longer than this to build."""
    exit_timeout_s: float = Field(15, gt=0)
    """How long the env may take to close."""
    retries: int = Field(0, ge=0, le=100)
    """Try again this often after a crash before the first step."""
    resources: Resources = Resources()

    @model_validator(mode="before")
    @classmethod
    def _imitation_needs_no_env(cls, keys: Any) -> Any:
        train, env = (keys.get("train"), keys.get("env", {})) if isinstance(keys, dict) else (None, None)
        imitates = isinstance(train, dict) and train.get("algorithm") == "imitation"
        if imitates and isinstance(env, dict) and not any(map(env.get, ("id", "target", "remote"))):
            with contextlib.suppress(ValidationError):  # the same fault is then found in its own place
                return {**keys, "env": NoEnvSpec.model_validate(env)}
        return keys

    @field_validator("env", mode="wrap")
    @classmethod
    def _unless_no_env(cls, env: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        return env if isinstance(env, NoEnvSpec) else validate(env)

    @field_validator("policy", mode="before")
    @classmethod
    def _mlp_by_default(cls, policy: Any) -> Any:
        untyped = (
            isinstance(policy, dict)
            and "type" not in policy
            and policy.keys() <= {*MlpSpec.model_fields, *HINTS}
        )
        return {"type": "mlp", **policy} if untyped else policy

    @model_validator(mode="before")
    @classmethod
    def _sacs_network_by_default(cls, keys: Any) -> Any:
        match keys:
            case {"train": {"algorithm": "sac"}} if isinstance(policy := keys.get("policy", {}), dict):
                return {**keys, "policy": NETWORK | policy} if policy.get("type", "mlp") == "mlp" else keys
        return keys

    @field_validator("evaluate")
    @classmethod
    def _its_env_is_valid(cls, evaluate: EvaluateSpec | None, info: ValidationInfo) -> EvaluateSpec | None:
        if "env" in info.data:
            _evaluation_env(info.data["env"], evaluate)
        return evaluate

    @field_validator("seeds")
    @classmethod
    def _distinct(cls, seeds: list[int]) -> list[int]:
        if len(set(seeds)) < len(seeds):
            raise ValueError("a seed is listed twice")
        return seeds

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.train is None and self.evaluate is None:
            raise ValueError("nothing to do; expected train, evaluate or both")
        if self.train is None and "policy" not in self.model_fields_set:
            raise ValueError("a run that doesn't train needs a policy, such as `policy: {type: random}`")
        corrects = isinstance(self.train, SacSpec) and isinstance(self.policy, ForeignSpec)
        if self.train is not None and self.policy.type not in TRAINABLE and not corrects:
            hint = ", but `algorithm: sac` can learn a correction to it" * isinstance(
                self.policy, ForeignSpec
            )
            raise ValueError(
                f"a {self.policy.type} policy can't be trained{hint}; only {', '.join(TRAINABLE)} can"
            )
        if isinstance(self.evaluation_env, NoEnvSpec) and self.evaluate:
            raise ValueError("evaluate needs an env: one of env.id, env.target and env.remote")
        films = (self.video and self.video.training_every) or (self.record and self.record.training)
        if films and self.train and not acts_in_env(self.train):
            raise ValueError("imitation plays no episodes for video.training_every or record.training")
        if self.video and self.evaluate is None and not self.video.training_every:
            raise ValueError("video records evaluation episodes, so it needs evaluate, or training_every")
        if self.video and self.video.training_every and self.train is None:
            raise ValueError("video.training_every needs train")
        if self.record and not (self.train if self.record.training else self.evaluate):
            raise ValueError("record needs evaluate, or with `training: true` it needs train")
        if self.env.episode_statistics and self.reward:
            raise ValueError("env.episode_statistics reports the env's returns, so it can't go with reward")
        if self.video and self.video.frame_interval and self.reward and self.reward.type == "progress":
            raise ValueError("video.frame_interval can't go with reward; set reward.frame_interval instead")
        return self

    @model_validator(mode="after")
    def _evaluation_fits_training(self) -> Self:
        if not (self.train and self.evaluate):
            return self
        evaluate, env = self.evaluate, self.evaluation_env
        if evaluate.every and env.remote and not evaluate.allow_robot:
            raise ValueError(MOVES_ROBOT)
        if evaluate.checkpoint == "best" and not (evaluate.every or acts_in_env(self.train)):
            raise ValueError("imitation plays no episodes, so evaluate.checkpoint: best needs evaluate.every")
        if evaluate.checkpoint == "best" and evaluate.best_by != "reward" and not evaluate.every:
            raise ValueError("evaluate.best_by needs evaluate.every, whose evaluations it chooses among")
        if env.chunk != self.env.chunk:
            raise ValueError("a policy is trained for one chunk, so evaluate.env can't set another")
        if env != self.env and self.record and self.record.training:
            raise ValueError("a dataset is of one env, so record.training can't go with evaluate.env")
        if env.episode_statistics and self.reward:
            raise ValueError("evaluate.env.episode_statistics can't go with reward")
        return self

    @property
    def evaluation_env(self) -> EnvSpec:
        """`env`, with `evaluate.env` merged over it."""
        return _evaluation_env(self.env, self.evaluate)

    @property
    def scoring(self) -> Scoring:
        return Scoring(self.success, self.env.episode_statistics)

    @property
    def checkpoint_to_load(self) -> str | None:
        """Of a folder that `policy` names. In a run that trains, `evaluate.checkpoint` means its own."""
        return self.evaluate.checkpoint if self.evaluate and not self.train else None

    @property
    def envs(self) -> list[EnvSpec]:
        """Those that the run opens."""
        return [self.env, self.evaluation_env] if self.train else [self.evaluation_env]

    @property
    def remotes(self) -> list[str]:
        """The addresses of the robots that it drives."""
        return [env.remote for env in self.envs if env.remote]

    def digest(self) -> str:
        """Of the keys that differ from their defaults, so a release that adds keys gives the same."""
        chosen = self.model_dump(mode="json", exclude_defaults=True)
        return hashlib.sha256(json.dumps(chosen, sort_keys=True).encode()).hexdigest()


class RunConfig(Schema):
    """All that one run with one seed needs, as JSON, so that it can go to any process or machine."""

    experiment: str
    name: str
    seed: int
    spec: RunSpec
    source_dir: str
    """Where relative paths and the user's modules are found."""
    checkpoint: str | None = None
    """The checkpoint folder that `policy.run` stands for."""
    datasets: dict[str, str] = Field(default_factory=dict)
    """The folder that each `run` of `train.data` stands for."""
    shares_env: bool = False
    """Whether another run with the same `env.id` or `env.target` may be going at the same time."""

    @field_serializer("spec", mode="wrap")
    def _as_written(self, spec: RunSpec, dump: SerializerFunctionWrapHandler) -> Any:
        """On hardware a noise that the file left out is not the same as one that it set to the default."""
        dumped = dump(spec)
        if "initial_std" not in spec.policy.model_fields_set:
            dumped.get("policy", {}).pop("initial_std", None)
        return dumped
