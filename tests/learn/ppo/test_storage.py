import numpy as np
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from rollwright.connectors import Context, EnvSpaces
from rollwright.connectors.connector import Pipeline
from rollwright.connectors.history import FrameStack
from rollwright.connectors.resize import Resize
from rollwright.connectors.structure import Flatten
from rollwright.data.layout import Layout
from rollwright.learn.ppo.storage import ObservationColumns, StackedFrames, stacks_frames

CAMERA = spaces.Box(0, 255, (5, 5, 3), np.uint8)


@given(st.integers(1, 4), st.integers(0, 5), st.integers(1, 12), st.integers(0, 1000))
def test_frames_stored_once_read_back_as_the_stacks_that_the_policy_saw(depth, before, steps, seed):
    random, piece, seen = np.random.default_rng(seed), FrameStack(depth), []
    columns = ObservationColumns(
        Layout(piece.connect(CAMERA, EnvSpaces(CAMERA, CAMERA)), "observation"), steps, frames_stacked=True
    )
    for t in range(-before, steps):
        starts = random.random(3) < 0.3
        stack = piece(random.integers(256, size=(3, 5, 5, 3), dtype=np.uint8), Context(starts, [], []))
        if t >= 0:
            columns.write(t, stack, starts)
            seen.append(stack)
    stored, seen = columns.tree(), np.array(seen)
    assert isinstance(stored, StackedFrames)
    np.testing.assert_array_equal(stored[:], seen)
    rows = random.permutation(steps * 3)
    np.testing.assert_array_equal(
        stored.reshape(-1, *stored.shape[2:])[rows], seen.reshape(-1, *seen.shape[2:])[rows]
    )


def test_stacks_are_stored_whole_when_a_later_piece_changes_their_pixels():
    assert stacks_frames(Pipeline("p", [Resize(5, 5), FrameStack(2), Flatten(keep_cameras=True)]))
    assert not stacks_frames(Pipeline("p", [FrameStack(2), Resize(5, 5), Flatten(keep_cameras=True)]))
