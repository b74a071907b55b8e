"""The process in which SAC learns while a robot moves, resets and cools down."""

from __future__ import annotations

import os
import select
import sys
import time
from pathlib import Path

from rollwright.envs.subprocess.link import Link, serve_parent
from rollwright.learn.sac.places import catch_up
from rollwright.learn.sac.segments import Segment
from rollwright.learn.sac.spec import SacSpec
from rollwright.policies.config import PolicyConfig
from rollwright.policies.saved import Checkpoint

HASTE = 4  # the most that it runs ahead of `updates_per_step`: more would learn a few ticks by heart
_PUBLISH_S = 1.0
_UPDATES_AT_ONCE = 10


def _learn(link: Link) -> None:
    os.nice(10)  # the robot's client comes first
    first = link.receive()
    sys.path[:] = first["path"]
    from rollwright.learn.sac.optimization import Optimization

    start = Checkpoint(PolicyConfig.model_validate(first["config"]), first["state"], first["trained"], {})
    seed, folder, device = first["run"]
    optimization = Optimization(SacSpec.model_validate(first["spec"]), start, seed, Path(folder), device)

    def take() -> bool:
        if "segment" in (message := link.receive()):
            optimization.add(Segment.from_arrays(message["segment"]), message["demonstration"])
        return "segment" in message

    while take():
        pass
    losses, published = catch_up(optimization, 0, lambda updates: link.send({"updates": updates})), 0.0
    out_of_reach = optimization.out_of_reach()
    while True:
        if not published or time.monotonic() - published >= _PUBLISH_S or not optimization.due(HASTE):
            link.send({"state": optimization.get_state(), "losses": losses, "out_of_reach": out_of_reach})
            published = time.monotonic()
        while not optimization.due(HASTE) or select.select([link.socket], [], [], 0)[0]:
            take()
        losses = optimization.learn(min(optimization.due(HASTE), _UPDATES_AT_ONCE))


if __name__ == "__main__":
    serve_parent(_learn)
