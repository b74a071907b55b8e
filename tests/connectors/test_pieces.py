import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from PIL import Image

from rollwright import timing
from rollwright.connectors import Connector, Context, EnvSpaces
from rollwright.connectors.actions import Clip, DeltaToAbsolute, Rescale
from rollwright.connectors.connector import Pipeline
from rollwright.connectors.history import FrameStack, Previous
from rollwright.connectors.listed import make_connectors
from rollwright.connectors.normalize import Normalize
from rollwright.connectors.resize import Resize
from rollwright.connectors.smooth import Smooth
from rollwright.connectors.spec import CustomSpec
from rollwright.connectors.structure import Flatten, Select
from rollwright.data.layout import Layout, repeat_space
from rollwright.data.trees import named_leaves
from rollwright.errors import UsageError
from tests.spaces import assert_trees_equal, nested_spaces, samples

LINE = spaces.Box(-10, 10, (1,), np.float32)


def context(starts=None, **more):
    return Context(None if starts is None else np.array(starts), [None], [None], **more)


def connected(piece, space=LINE, observation=LINE, chunk=None):
    piece.connect(space, EnvSpaces(observation, space, chunk))
    return piece


def column(*values):
    return np.array(values, np.float32)[:, None]


@pytest.mark.parametrize("piece", [Clip(), Rescale(), DeltaToAbsolute("")], ids=["clip", "rescale", "delta"])
def test_an_infinite_action_is_not_turned_into_a_move(piece):
    assert connected(piece)(column(np.inf), context(observation=column(0))) == np.inf


@pytest.mark.parametrize("bound", [np.inf, np.finfo(np.float32).max])
def test_rescale_refuses_a_space_without_bounds_however_that_is_written(bound):
    for low, high in ((-bound, bound), (0, bound), (-bound, 0)):
        with pytest.raises(UsageError, match="rescale: the action space has an infinite bound"):
            connected(Rescale(), spaces.Box(low, high, (1,)))


def test_clip_takes_bounds_of_its_own_for_all_joints_or_for_each():
    free, actions = spaces.Box(-np.inf, np.inf, (2,)), np.float32([[7, -9]])
    assert connected(Clip(-1, 1), free)(actions, context()).tolist() == [[1, -1]]
    assert connected(Clip(high=[2, -10]), free)(actions, context()).tolist() == [[2, -10]]
    assert connected(Clip(-1, 50))(column(30, -30), context()).tolist() == [[10], [-1]]
    chunked = connected(Clip([0, -3]), repeat_space(free, 3), chunk=3)
    assert chunked(np.tile(actions, (1, 3, 1)), context()).tolist() == [[[7, -3]] * 3]


@pytest.mark.parametrize(
    ("bounds", "message"),
    [((1, -1), "nothing lies between"), ((11, 12), "nothing lies between"), (([0, 0], 1), "for each joint")],
)
def test_clip_refuses_bounds_that_cant_be_meant(bounds, message):
    with pytest.raises(UsageError, match=message):
        connected(Clip(*bounds))


class Doubles(Connector):
    def __init__(self, in_place):
        self.in_place = in_place

    def __call__(self, data, context):
        data["joints"] = np.multiply(data["joints"], 2, out=data["joints"] if self.in_place else None)
        return data


def test_a_users_piece_cant_change_the_raw_observation():
    raw = {"joints": column(1)}
    assert Pipeline("observation", [Doubles(in_place=False)])(raw, context())["joints"] == 2
    with pytest.raises(ValueError, match="writes to its input"):
        Pipeline("observation", [Doubles(in_place=True)])(raw, context())
    assert raw["joints"] == 1


@pytest.mark.filterwarnings("error")
def test_the_normaliser_learns_nothing_while_every_slot_is_idle():
    piece = connected(Normalize())
    piece(column(5), context(training=True, idle=np.array([True])))
    assert piece.get_state()["0.count"] == 0


def sorted_space(space):
    if isinstance(space, spaces.Dict):
        return spaces.Dict({key: sorted_space(part) for key, part in space.items()})
    return spaces.Tuple(map(sorted_space, space)) if isinstance(space, spaces.Tuple) else space


@given(nested_spaces)
def test_flatten_equals_gymnasiums_row_by_row(space):
    rows = samples(space, 4)
    flat = connected(Flatten(), space)(Layout(space, "observation").stack(rows), context())
    expected = np.array([spaces.flatten(sorted_space(space), row) for row in rows], np.float32)
    assert_trees_equal(flat, expected)


@given(nested_spaces)
def test_each_piece_gives_the_space_that_it_names_and_leaves_its_input_alone(space):
    env, batch = EnvSpaces(space, space), Layout(space, "observation").stack(samples(space, 3))
    for _, leaf in named_leaves(batch):
        leaf.flags.writeable = False
    for piece in (Flatten(), Normalize(), FrameStack(2), Previous()):
        named = piece.connect(space, env)
        for now in (context([True] * 3, training=True), context(last_action=batch, last_reward=np.ones(3))):
            result = piece(batch, now)
            assert_trees_equal(Layout(named, "result").conform(result, 3), result)


def test_select_keeps_nests_and_renames():
    space = spaces.Dict(arm=spaces.Dict(joints=LINE, speed=LINE), pair=spaces.Tuple([LINE, LINE]))
    data = {"arm": {"joints": 1, "speed": 2}, "pair": (3, 4)}
    assert connected(Select(["arm/joints"]), space)(data, context()) == {"arm": {"joints": 1}}
    assert connected(Select({"q": "pair/1", "a/b": "arm"}), space)(data, context()) == {
        "q": 4,
        "a": {"b": data["arm"]},
    }
    with pytest.raises(UsageError, match="did you mean 'arm/joints'"):
        connected(Select(["arm/joint"]), space)


def test_the_normaliser_learns_only_from_live_training_steps():
    rows = np.random.default_rng(0).normal(5, 3, (300, 8, 1)).astype(np.float32)
    piece = connected(Normalize())
    for batch in rows:
        piece(batch, context(training=True))
        piece(batch + 100, context(training=True, peek=True))
        piece(batch + 100, context())
        piece(batch + 100, context(training=True, idle=np.ones(8, bool)))
    state = piece.get_state()
    assert state["0.count"] == rows.size
    np.testing.assert_allclose(
        [state["0.mean"][0], state["0.variance"][0]], [rows.mean(), rows.var()], rtol=1e-5
    )


def test_merged_normalisers_equal_one_that_saw_everything():
    parts = [column(1, 2, 3), column(10, 30), column(-5)]
    pieces = [connected(Normalize()) for _ in range(4)]
    for piece, rows in zip(pieces, parts, strict=False):
        piece(rows, context(training=True))
    pieces[3].merge_states([piece.get_state() for piece in pieces[:3]])
    everything = np.concatenate(parts)
    expected = (everything - everything.mean()) / everything.std()
    np.testing.assert_allclose(pieces[3](everything, context()), expected, rtol=1e-5)


def test_two_pieces_of_one_class_keep_their_own_state_and_timer():
    timing.reset()
    first, second = (Pipeline("p", [connected(Normalize()), connected(Normalize())]) for _ in range(2))
    first(column(10, 30), context(training=True))
    second.set_state(first.get_state())
    assert [piece.get_state()["0.mean"].round(3).tolist() for piece in second.pieces] == [[20], [0]]
    assert {"p/normalize", "p/normalize_2"} <= timing.snapshot().keys()


def test_a_frame_stack_restarts_each_slot_apart_and_a_peek_leaves_no_trace():
    piece = connected(FrameStack(3))
    piece(column(1, 10), context([True, True]))
    assert piece(column(7, 70), context(peek=True))[..., 0].tolist() == [[1, 1, 7], [10, 10, 70]]
    piece(column(2, 20), context())
    assert piece(column(3, 30), context([False, True]))[..., 0].tolist() == [[1, 2, 3], [30, 30, 30]]


def test_the_previous_action_and_reward_do_not_cross_episodes():
    piece = Previous()
    piece.connect(LINE, EnvSpaces(LINE, spaces.Discrete(2)))
    now = context([False, True], last_action=np.array([1, 1]), last_reward=np.array([5.0, 6.0]))
    expected = {
        "observation": column(1, 2),
        "previous_action": [[0, 1], [0, 0]],
        "previous_reward": [[5], [0]],
    }
    assert_trees_equal(piece(column(1, 2), now), expected)


def test_a_missing_previous_reward_is_never_a_zero():
    with pytest.raises(UsageError, match="late or missing"):
        connected(Previous())(column(1), context(last_action=column(0)))


@pytest.mark.parametrize("size", [(8, 6), (50, 70)])
def test_resize_agrees_with_pillow(size):
    picture = np.random.default_rng(0).integers(256, size=(24, 32, 3), dtype=np.uint8)
    resized = connected(Resize(*size), spaces.Box(0, 255, picture.shape, np.uint8))(picture[None], context())
    expected = np.array(Image.fromarray(picture).resize(size[::-1], Image.Resampling.BILINEAR))
    assert resized.dtype == np.uint8
    assert np.abs(resized[0].astype(int) - expected).max() <= 1


def test_clip_and_rescale_stay_within_the_bounds_and_hide_no_fault():
    clipped = connected(Clip())(column(-11, 3, np.nan, np.inf), context())
    assert_trees_equal(clipped, column(-10, 3, np.nan, np.inf))
    assert_trees_equal(
        connected(Rescale(), spaces.Box(2, 6, (1,)))(column(-1, 0.5, 9), context()), column(2, 5, 6)
    )


@pytest.mark.parametrize(("cumulative", "expected"), [(True, [9.5, 10, 9.5]), (False, [9.5, 9.5, 8.5])])
def test_deltas_move_from_the_measured_position(cumulative, expected):
    piece = DeltaToAbsolute("joints", 0.5, cumulative)
    connected(piece, repeat_space(LINE, 3), spaces.Dict(joints=LINE), chunk=3)
    targets = piece(column(1, 7, -1)[None], context(observation={"joints": column(9)}))
    assert targets.ravel().tolist() == expected


def test_smoothing_in_chunks_equals_smoothing_tick_by_tick_and_restarts_with_an_episode():
    ticks = np.random.default_rng(0).uniform(-5, 5, (6, 1)).astype(np.float32)
    single, chunked = connected(Smooth(0.6)), connected(Smooth(0.6), repeat_space(LINE, 3), chunk=3)
    one_by_one = [single(tick[None], context([t == 0]))[0] for t, tick in enumerate(ticks)]
    in_chunks = [chunked(ticks[None, t : t + 3], context([t == 0]))[0] for t in (0, 3)]
    assert_trees_equal(np.concatenate(in_chunks), np.array(one_by_one))
    assert one_by_one[1] == pytest.approx(0.4 * ticks[0] + 0.6 * ticks[1])
    assert chunked(ticks[None, :3], context([True]))[0, 0] == ticks[0]


def test_a_target_that_is_no_connector_is_never_called(tmp_path):
    entry = CustomSpec(target="os:mkdir", kwargs={"path": str(tmp_path / "made")})
    with pytest.raises(UsageError, match="not a subclass"):
        make_connectors([entry])
    assert not (tmp_path / "made").exists()
