"""What the agent is told after a hand has acted in its place."""

from __future__ import annotations

import numpy as np

from rollwright.data.arrays import where_trees
from rollwright.data.context import Context
from rollwright.data.layout import Layout
from rollwright.data.trees import Tree
from rollwright.envs.interface import Step


def count_human_ticks(step: Step) -> dict[int, int]:
    """By slot, where there are any."""
    slots = [] if step.intervened is None else step.intervened.nonzero()[0].tolist()
    return {slot: int(step.infos[slot]["intervention"].sum()) for slot in slots}


def after_hand(
    step: Step, sent: Tree, before: Context, actions: Layout, chunked: bool
) -> tuple[np.ndarray | None, Tree]:
    """The next step's `Context.taken_over` and `Context.last_action`.

    A hand has also acted last where no tick has run since: a robot drops an action that was made while
    the hand was engaged. Of a chunk the last rows count, and the last is repeated where fewer ran.
    """
    taken_over = np.zeros(len(step.ticks), bool) if step.intervened is None else step.intervened
    if before.taken_over is not None:
        waiting = before.taken_over & (step.ticks == 0)
        taken_over, sent = taken_over | waiting, where_trees(waiting, before.last_action, sent)
    leaves = [np.array(leaf) for leaf in actions.flatten(sent)]
    for slot in count_human_ticks(step):
        for leaf, rows in zip(leaves, actions.flatten(step.infos[slot]["executed"]), strict=True):
            leaf[slot] = rows[-1]
            if chunked:
                latest = rows[-leaf.shape[1] :]
                leaf[slot, : len(latest)] = latest
    if step.ended is not None:
        taken_over = taken_over & ~step.ended
    return taken_over if taken_over.any() else None, actions.unflatten(leaves)
