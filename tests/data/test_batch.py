import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollwright.data import Batch, Episode, split_episodes
from rollwright.data.trees import map_tree
from tests.spaces import assert_trees_equal, nested_spaces, samples


def row_by_row(rows):
    return map_tree(lambda *leaves: np.stack(leaves), *rows)


def episode_of(rows):
    episode = Episode()
    for row in rows:
        episode.append(obs=row)
    return episode


@given(nested_spaces, st.lists(st.tuples(st.sampled_from("1lse"), st.integers(1, 5)), min_size=1, max_size=5))
def test_any_mix_of_items_lists_stacks_and_episodes_equals_stacking_row_by_row(space, calls):
    batch, all_rows = Batch(), []
    for seed, (way, count) in enumerate(calls):
        rows = samples(space, count, seed)
        all_rows += rows
        if way == "1":
            for row in rows:
                batch.add_item("obs", row)
        elif way == "e":
            batch.add_episodes([episode_of(rows[:1]), episode_of(rows[1:])])
        else:
            batch.add_items("obs", rows if way == "l" else row_by_row(rows))
    assert_trees_equal(batch.build()["obs"], row_by_row(all_rows))


def test_rows_cut_from_a_stacked_array_are_single_items():
    stacked, batch = np.arange(12).reshape(4, 3), Batch()
    batch.add_items("obs", stacked)
    again = Batch()
    for row in batch.build()["obs"]:
        again.add_item("obs", row)
    assert_trees_equal(again.build()["obs"], stacked)


def test_a_float_after_an_int_is_not_cut():
    batch, episode = Batch(), Episode()
    for value in (1, 1, 1, 0.7):
        batch.add_item("reward", value)
        episode.append(reward=value)
    assert batch.build()["reward"].tolist() == episode.get("reward").tolist() == [1, 1, 1, 0.7]


def test_the_caller_may_reuse_its_buffer():
    buffer, batch, episode = np.zeros((2, 3)), Batch(), Episode()
    batch.add_items("obs", {"a": buffer})
    batch.add_item("obs", {"a": buffer[0]})
    episode.extend(obs=buffer)
    buffer[:] = 9
    assert not batch.build()["obs"]["a"].any()
    assert not episode.get("obs").any()


@pytest.mark.parametrize(
    ("items", "message"),
    [
        ([{"a": np.zeros(1), "b": (0, 0)}], r"obs/a has rows of shape \(1,\), expected \(3,\)"),
        ([{"a": np.zeros(3), "b": (0, 0)}, {"a": np.zeros(2), "b": (0, 0)}], "obs/a has rows of different"),
        ([{"a": np.zeros(3), "c": (0, 0)}], "obs/b/0, obs/b/1, obs/c/0"),
        ([{"a": {"deep": np.zeros(3)}, "b": (0, 0)}], "obs/a must hold numbers"),
        ([{"a": np.zeros(3), "b": (None, 0)}], "obs/b/0 must hold numbers"),
        ({"a": np.zeros((2, 3)), "b": (np.zeros(2), np.zeros(3))}, "obs/b/1 has 3 rows, but obs/a has 2"),
        ({"a": np.zeros((1, 3)), "b": (np.zeros(1), 0)}, "obs/b/1: a stacked leaf needs a first axis"),
    ],
)
def test_a_wrong_item_names_its_leaf_and_adds_nothing(items, message):
    batch = Batch()
    batch.add_item("obs", {"a": np.zeros(3), "b": (0, 0)})
    with pytest.raises(ValueError, match=message):
        batch.add_items("obs", items)
    assert batch.build()["obs"]["a"].shape == (1, 3)


def test_an_episode_of_another_shape_names_its_leaf():
    with pytest.raises(ValueError, match=r"obs/a has rows of shape \(2,\)"):
        Batch().add_episodes([episode_of([{"a": np.zeros(3)}]), episode_of([{"a": np.zeros(2)}])])


def test_columns_of_unequal_length_are_refused():
    batch = Batch()
    batch.add_items("obs", [1, 2])
    batch.add_item("action", 1)
    with pytest.raises(ValueError, match="'obs': 2, 'action': 1"):
        batch.build()


def test_a_time_axis_of_one_is_a_view():
    batch = Batch()
    batch.add_items("obs", np.ones((4, 3)))
    leaf = batch.build(time_axis=True)["obs"]
    assert leaf.shape == (4, 1, 3)
    assert leaf.base.shape == (4, 3)


def test_sequences_are_padded_and_masked_and_never_span_episodes():
    batch = Batch()
    batch.add_episodes([episode_of([1, 2, 3]), episode_of([4])])
    built, mask = batch.build_sequences(2)
    assert built["obs"].tolist() == [[1, 2], [3, 0], [4, 0]]
    assert mask.tolist() == [[True, True], [True, False], [True, False]]


def test_a_batch_keeps_the_steps_that_an_episode_had_when_it_was_added():
    episode, batch = episode_of([1, 2, 3]), Batch()
    batch.add_episodes([episode])
    episode.append(obs=4.5)
    assert batch.build()["obs"].tolist() == [1, 2, 3]


@given(nested_spaces, st.integers(1, 9), st.slices(9))
def test_any_slice_of_an_episode_comes_stacked(space, length, steps):
    rows = samples(space, length)
    assert_trees_equal(
        episode_of(rows).get("obs", steps), map_tree(lambda leaf: leaf[steps], row_by_row(rows))
    )


def test_a_look_back_is_padded_before_the_start():
    episode = episode_of([1, 2, 3])
    assert episode.look_back("obs", 2).tolist() == [2, 3]
    assert episode.look_back("obs", 4, end=2).tolist() == [0, 0, 1, 2]
    assert episode.look_back("obs", 3, end=-2, fill=-1).tolist() == [-1, -1, 1]


def test_an_episode_cannot_be_changed_through_what_it_gives():
    with pytest.raises(ValueError, match="read-only"):
        episode_of([1, 2]).get("obs")[0] = 5


def test_a_step_without_a_column_leaves_the_episode_as_it_was():
    episode = Episode()
    episode.append(obs=1, reward=0.0)
    with pytest.raises(ValueError, match="columns"):
        episode.append(obs=2)
    assert len(episode) == 1


def test_a_rollout_splits_into_episodes_at_each_ending():
    ends = np.array([[0, 0], [1, 0], [0, 1]], bool)
    rollout = {"reward": np.arange(6).reshape(3, 2), "terminated": ends, "truncated": np.zeros_like(ends)}
    assert [episode.get("reward").tolist() for episode in split_episodes(rollout)] == [[0, 2], [4], [1, 3, 5]]


def test_a_look_back_widens_its_dtype_for_a_fill_that_doesnt_fit():
    episode = Episode()
    episode.append(choice=np.uint8(200))
    assert episode.look_back("choice", 2, fill=-1).tolist() == [-1, 200]
    assert episode.look_back("choice", 2, fill=255).dtype == np.uint8
    with pytest.raises(KeyError, match=r"no column 'chioce' among \['choice'\]"):
        episode.look_back("chioce", 2)
