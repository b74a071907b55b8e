"""SAC's networks for a checkpoint. torch is loaded only for cameras, and for a user's network."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext

import numpy as np

from rollwright.errors import blamed_on
from rollwright.learn.sac.actors import Actor, MlpActor, needs_torch
from rollwright.learn.sac.critics import Critics
from rollwright.learn.sac.features import CriticFeatures
from rollwright.learn.sac.noise import Noise
from rollwright.learn.sac.spec import SacSpec
from rollwright.learn.sac.start import output_range
from rollwright.learn.sac.update import SacUpdate
from rollwright.policies.correction import BaseInput
from rollwright.policies.saved import Checkpoint


def make_update(spec: SacSpec, start: Checkpoint, device: str, random: np.random.Generator) -> SacUpdate:
    """The actor and the noise are the checkpoint's, and the rest is new."""
    pipelines, rate = start.config.pipelines(), spec.learning_rate
    inputs = pipelines.network_inputs
    if base := start.config.base:
        inputs = BaseInput(pipelines.actions, base.limit).space(inputs)
    features = CriticFeatures(inputs, start.config.env_spaces())
    actor: Actor
    if needs_torch(start):
        from rollwright.learn.sac.torch_networks import CameraFeatures, TorchActor, TorchNetwork
        from rollwright.policies.networks.torch_network import usable_device

        with blamed_on("train", "device"):
            place = usable_device(device)
        with seeded(start, random):
            actor = TorchActor(start, inputs, rate, place)
            if features.space.shape is None:
                features.encoder = TorchNetwork(CameraFeatures(features.space), rate, place)
    else:
        actor = MlpActor(start, rate)
    log_std = start.state["network.log_std"] - np.log(output_range(start.config)[1])
    critics = Critics(features.size, len(log_std), spec.critic_width, rate, random)
    return SacUpdate(actor, Noise(log_std, rate), critics, features)


def seeded(start: Checkpoint, random: np.random.Generator) -> AbstractContextManager[None]:
    """Within it, torch's own draws follow from `random`."""
    if not needs_torch(start):
        return nullcontext()
    from rollwright.learn.sac.torch_networks import forked_random

    return forked_random(random)
