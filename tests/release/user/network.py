"""A user's torch network."""

from torch import nn


class Network(nn.Sequential):
    def __init__(self, observation_space, outputs):
        super().__init__(nn.Linear(observation_space.shape[0], 8), nn.GELU(), nn.Linear(8, outputs))
