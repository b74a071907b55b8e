"""LeRobot's own policy and processors, loaded strictly from a folder. Importing this loads torch."""

from __future__ import annotations

import importlib
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rollwright.errors import UsageError
from rollwright.policies.adapters.lerobot.features import Frame
from rollwright.policies.adapters.lerobot.folder import BACKBONE, PolicyFolder, Step

_log = logging.getLogger(__name__)


class Model:
    """It keeps nothing of an episode, so all slots share one."""

    def __init__(self, folder: PolicyFolder, device: str | None) -> None:
        self.folder = folder
        policies = importlib.import_module("lerobot.policies")
        with blamed_on_folder(folder, "policy can't be built"):
            self.device = torch.ones(1, device=device or _best_device()).device
            self.config = config = _config(folder, str(self.device))
            policy_class = policies.get_policy_class(config.type)
        with blamed_on_folder(folder, "weights did not load"):
            self.policy = policy_class.from_pretrained(folder.path, config=config, strict=True)
        with blamed_on_folder(folder, "processors did not load"):
            self.preprocess, self.postprocess = policies.make_pre_post_processors(
                config,
                folder.path,
                preprocessor_overrides=_moved(folder.preprocessor, str(self.device)),
                postprocessor_overrides=_moved(folder.postprocessor, "cpu"),
            )
        self._refuse_steps_with_memory()
        self._noise, self._warned = torch.Generator(), False
        if config.type == "diffusion":  # DDPM draws at every step, and not only the noise that it starts from
            diffusion = self.policy.diffusion
            diffusion.conditional_sample = partial(diffusion.conditional_sample, generator=self._noise)

    def batch(self, frame: Frame, task: str | None) -> dict[str, Any]:
        """A batch of one, after the preprocessor."""
        if task is None and self.config.type == "smolvla" and not self._warned:
            self._warned = True
            _log.warning("SmolVLA gets an empty instruction; give the run the `task` that it learned")
        tensors = {name: torch.tensor(values) for name, values in frame.items()}
        for name, tensor in tensors.items():
            if tensor.dtype == torch.uint8:
                tensors[name] = (tensor / 255).permute(2, 0, 1).contiguous()
        return self.preprocess(
            {**{name: tensor[None] for name, tensor in tensors.items()}, "task": task or ""}
        )

    @torch.no_grad()
    def predict(self, history: Sequence[Frame], task: str | None, seed: int) -> torch.Tensor:
        """(1, T, A), still normalised: what LeRobot predicts on the CPU after `torch.manual_seed(seed)`."""
        config, batches = self.config, [self.batch(frame, task) for frame in history]
        batch, noise = batches[-1], {}
        self._noise.manual_seed(seed)
        if config.type == "diffusion":
            batch = {name: torch.stack([one[name] for one in batches], 1) for name in config.input_features}
            noise = {
                "noise": torch.randn(1, config.horizon, *self.folder.action.shape, generator=self._noise)
            }
        elif config.type == "smolvla":
            noise = {"noise": torch.randn(1, config.chunk_size, config.max_action_dim, generator=self._noise)}
        with torch.autocast(self.device.type, enabled=config.use_amp and self.device.type == "cuda"):
            return self.policy.predict_action_chunk(batch, **noise)

    def actions(self, predicted: torch.Tensor) -> np.ndarray:
        """(T, A), after the postprocessor."""
        return self.postprocess(predicted)[0].float().cpu().numpy()

    def new_ensembler(self) -> Any:
        """ACT's average over the chunks that overlap at a tick."""
        return type(self.policy.temporal_ensembler)(
            self.config.temporal_ensemble_coeff, self.config.chunk_size
        )

    def _refuse_steps_with_memory(self) -> None:
        """Relative actions remember only the state of the chunk that is being made."""
        processor = importlib.import_module("lerobot.processor")
        for step in [*self.preprocess.steps, *self.postprocess.steps]:
            remembers = type(step).reset is not processor.ProcessorStep.reset
            if remembers and not isinstance(step, processor.RelativeActionsProcessorStep):
                raise UsageError(
                    f"{self.folder.path}: the step {type(step).__name__} remembers earlier ticks, "
                    "which a policy's processor can't do here; do its work in a connector"
                )


@contextmanager
def blamed_on_folder(folder: PolicyFolder, what: str) -> Iterator[None]:
    """LeRobot, draccus, safetensors and transformers each refuse a file with errors of their own."""
    try:
        yield
    except Exception as error:
        raise UsageError(f"{folder.path}: the {what}: {type(error).__name__}: {error!s:.1000}") from error


def _best_device() -> str:
    return "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"


def _config(folder: PolicyFolder, device: str) -> Any:
    configs = importlib.import_module("lerobot.configs")
    config = configs.PreTrainedConfig.from_pretrained(folder.path, cli_overrides=[f"--device={device}"])
    if config.type == "smolvla":
        config.rtc_config, config.compile_model = None, False
        backbone = Path(config.vlm_model_name)
        if backbone.name == BACKBONE and (folder.path / BACKBONE).is_dir():  # the folder may have moved
            config.vlm_model_name = str(folder.path / BACKBONE)
    else:
        config.pretrained_backbone_weights = None  # a download, which the folder's weights would overwrite
    if config.type == "diffusion":
        config.n_action_steps = folder.config.rows
    return config


def _moved(steps: Sequence[Step], device: str) -> dict[str, Any]:
    """Overrides for the device that a processor was saved with."""
    moves = any(step.registry_name == "device_processor" for step in steps)
    return {"device_processor": {"device": device}} if moves else {}
