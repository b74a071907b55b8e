import re

import numpy as np
import onnx
import onnx.parser
import pytest
import yaml
from gymnasium import spaces

from rollwright.errors import RollwrightError, UsageError
from rollwright.policies.adapters.making import make_adapter
from rollwright.policies.adapters.onnx.spec import OnnxSpec
from tests.policies.playing import REACH, context, run


def box(*shape, dtype=np.float32):
    return spaces.Box(0, 255, shape, dtype)


@pytest.fixture
def build(tmp_path):
    def build(graph, observation_space, action_space, **keys):
        model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> policy {graph}')
        onnx.save(model, tmp_path / "policy.onnx")
        return make_adapter(
            OnnxSpec(type="onnx", path="policy.onnx", **keys), observation_space, action_space, tmp_path
        )

    return build


def rows(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


NEGATE = "(float[N,2] obs) => (float[N,2] actions) { actions = Neg(obs) }"


@pytest.mark.parametrize("batch", ["N,", "1,", "4,", "5,", "16,", ""])
def test_any_batch_size_serves_any_number_of_envs(build, batch):
    policy = build(NEGATE.replace("N,", batch), box(2, dtype=np.float64), box(2))
    observations = rows(5, 2)
    np.testing.assert_array_equal(policy.act(observations.astype(np.float64), context(5)), -observations)


def test_a_batch_of_one_baked_into_a_free_graph_is_found(build):
    graph = "(float[N,2] obs) => (float[N,2] actions) <int64[2] one = {1, 2}> { actions = Reshape(obs, one) }"
    np.testing.assert_array_equal(build(graph, box(2), box(2)).act(rows(3, 2), context(3)), rows(3, 2))


def summing(observation, state, axis):
    """The action is the sum of the episode's observations, in each of the state's layers."""
    return f"""(float[{observation},2] obs, float[{state}] h_in) => (float[?,?] actions, float[?,?,?] h_out)
    <int64[1] at = {{{axis}}}> {{
        wide = Unsqueeze(obs, at)
        h_out = Add(h_in, wide)
        actions = ReduceMax <axes = [{axis}], keepdims = 0> (h_out)
    }}"""


@pytest.mark.parametrize(
    "graph",
    [
        summing(1, "2,1,2", 0),
        summing("N", "2,N,2", 0),
        summing("N", "2,1,2", 0),
        summing(2, "2,2,2", 0),
        summing("N", "N,1,2", 1),
        summing(4, "4,1,2", 1),
    ],
)
def test_recurrent_state_is_kept_for_each_env_and_cleared_at_its_start(build, graph):
    policy = build(graph, box(2), box(2))
    sums = np.zeros((3, 2), np.float32)
    script = [([0, 1, 2], None), (None, None), ([1], None), (None, [0]), ([0], [2]), (None, [2])]
    for observations, (starts, idle) in zip(rows(6, 3, 2), script, strict=True):
        sums[starts or []] = 0
        sums += observations
        actions = policy.act(observations, context(3, starts=starts, idle=idle))
        live = [slot for slot in range(3) if slot not in (idle or [])]
        np.testing.assert_allclose(actions[live], sums[live], rtol=1e-6)


def test_state_with_other_names_is_refused_until_it_is_paired(build):
    graph = summing("N", "1,N,2", 0).replace("h_in", "memory").replace("h_out", "next")
    with pytest.raises(UsageError, match=r"(?s)'memory'.*policy\.state"):
        build(graph, box(2), box(2))
    policy = build(graph, box(2), box(2), state={"memory": "next"})
    policy.act(rows(1, 2), context(1, starts=[0]))
    np.testing.assert_allclose(policy.act(rows(1, 2), context(1)), 2 * rows(1, 2))


@pytest.mark.parametrize("group", ["policy", "actor"])
def test_the_policy_group_is_read_and_not_the_critic_group(build, group):
    policy = build(NEGATE, spaces.Dict({"critic": box(2), group: box(2)}), box(2))
    np.testing.assert_array_equal(
        policy.act({"critic": rows(1, 2) + 1, group: rows(1, 2)}, context(1)), -rows(1, 2)
    )


def test_leaves_are_joined_only_in_an_order_that_the_user_gave(build):
    space = spaces.Dict({"arm": spaces.Dict({"angle": box(1)}), "speed": box(1, 1)})
    with pytest.raises(UsageError, match=r"policy\.inputs"):
        build(NEGATE, space, box(2))
    policy = build(NEGATE, space, box(2), inputs={"obs": ["speed", "arm/angle"]})
    actions = policy.act({"arm": {"angle": np.array([[1.0]])}, "speed": np.array([[[2.0]]])}, context(1))
    assert actions.tolist() == [[-2, -1]]


ML_AGENTS = """(float[batch,3,6,8] obs_0, float[batch,3] obs_1, float[batch,2] action_masks)
=> (float[1] version_number, float[batch,3] continuous_actions, float[1,3] deterministic_continuous_actions,
    int64[batch,1] discrete_actions, int64[1,1] deterministic_discrete_actions)
<float[2] scores = {1, 2}> {
    version_number = Constant <value = float[1] {3}> ()
    colour = ReduceMean <axes = [2, 3], keepdims = 0> (obs_0)
    deterministic_continuous_actions = Add(colour, obs_1)
    continuous_actions = RandomNormalLike(colour)
    allowed = Mul(scores, action_masks)
    deterministic_discrete_actions = ArgMax <axis = 1> (allowed)
    discrete_actions = ArgMin <axis = 1> (allowed)
}"""


def test_ml_agents_gets_scaled_pictures_and_open_masks_and_acts_deterministically(build):
    observation_space = spaces.Tuple([box(6, 8, 3, dtype=np.uint8), box(3)])
    policy = build(ML_AGENTS, observation_space, spaces.Dict({"move": box(3), "jump": spaces.Discrete(2)}))
    pictures = np.broadcast_to(np.uint8([255, 51, 0]), (2, 6, 8, 3))
    actions = policy.act((pictures, rows(2, 3)), context(2))
    np.testing.assert_allclose(actions["move"], rows(2, 3) + np.array([1, 0.2, 0]), atol=1e-6)
    assert actions["jump"].tolist() == [1, 1]


def test_the_scale_of_pixels_is_never_guessed(build):
    graph = "(float[N,3,6,8] x) => (float[N,3] y) { y = ReduceMean <axes = [2, 3], keepdims = 0> (x) }"
    camera, white = box(6, 8, 3, dtype=np.uint8), np.full((1, 6, 8, 3), 255, np.uint8)
    with pytest.raises(UsageError, match="pixel_max"):
        build(graph, camera, box(3))
    for value in (1, 255):
        assert build(graph, camera, box(3), pixel_max=value).act(white, context(1)).tolist() == [[value] * 3]


def test_scores_for_discrete_actions_give_the_best_choice_and_nan_gives_none(build):
    graph, scores = NEGATE.replace(",2]", ",5]"), np.float32([[3, 1, 2, 9, 0]])
    assert build(graph, box(5), spaces.Discrete(5, start=-1)).act(scores, context(1)).tolist() == [3]
    policy = build(graph, box(5), spaces.MultiDiscrete([2, 3]))
    assert policy.act(scores, context(1)).tolist() == [[1, 2]]
    with pytest.raises(RollwrightError, match="NaN"):
        policy.act(scores * np.nan, context(1))


def test_one_of_several_outputs_must_be_named(build):
    graph = "(float[N,2] obs) => (float[N,2] mean, float[N,2] spread) { mean = Neg(obs) spread = Abs(obs) }"
    with pytest.raises(UsageError, match=r"(?s)policy\.actions.*mean, spread"):
        build(graph, box(2), box(2))
    np.testing.assert_array_equal(
        build(graph, box(2), box(2), actions="mean").act(rows(1, 2), context(1)), -rows(1, 2)
    )


@pytest.mark.parametrize(
    ("observation_space", "action_space", "keys", "message"),
    [
        (box(3), box(2), {}, r"policy: obs: float32\(N, 2\)\n  env:    float32\(3,\)"),
        (box(2), box(3), {}, r"policy: actions: float32\(2,\)\n  env:    float32\(3,\)"),
        (box(2), box(4, 2), {}, r"env:    float32\(4, 2\)"),
        (box(2), spaces.Discrete(3), {}, r"env:    Discrete\(3\)"),
        (box(2), box(2), {"inputs": {"ob": ""}}, "no input 'ob'.*did you mean 'obs'"),
        (spaces.Dict({"state": box(2)}), box(2), {"inputs": {"obs": "stat"}}, "did you mean 'state'"),
        (box(2), box(2), {"inputs": {"obs": []}}, "at least one"),
        (box(2), box(2), {"actions": "action"}, "did you mean 'actions'"),
    ],
)
def test_a_misfit_is_refused_before_the_first_step(build, observation_space, action_space, keys, message):
    with pytest.raises(UsageError, match=message):
        build(NEGATE, observation_space, action_space, **keys)


def test_a_run_shows_a_misfit_with_one_shape_above_the_other(build, tmp_path):
    build(NEGATE.replace(",2]", ",5]"), box(5), box(5))
    wrong = {"env": REACH, "policy": {"type": "onnx", "path": "policy.onnx"}, "evaluate": {"episodes": 1}}
    output = run(tmp_path, {"wrong": wrong}, exit_code=2)
    assert "\n    policy: obs: float32(N, 5)\n    env:    float32(2,)" in output
    assert "Traceback" not in output


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "no file .*did you mean 'policy2.onnx'"),
        (b"", "cannot load policy.onnx"),
        (b"PK\x03\x04 a torch checkpoint", "cannot load policy.onnx"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_a_wrong_file_is_named(tmp_path, content, message):
    (tmp_path / ("policy2.onnx" if content is None else "policy.onnx")).write_bytes(content or b"")
    with pytest.raises(UsageError, match=message):
        make_adapter(OnnxSpec(type="onnx", path="policy.onnx"), box(2), box(2), tmp_path)


@pytest.mark.slow
def test_a_simulator_of_tensors_gets_tensors_back(build):
    import torch

    policy = build(summing(1, "1,1,2", 0), spaces.Dict({"policy": box(2)}), box(2))
    step = context(2)
    for starts in ([True, True], [True, False]):
        step.starts = torch.tensor(starts)
        actions = policy.act({"policy": torch.ones(2, 2)}, step)
    assert torch.equal(actions, torch.tensor([[1.0, 1], [2, 2]]))


@pytest.mark.parametrize("shape", [(3, 6, 8), (6, 8), (5, 6, 8)], ids=["channels first", "grey", "stacked"])
def test_pixels_in_any_layout_need_their_scale_and_get_it(build, shape):
    graph = f"(float[N,{','.join(map(str, shape))}] x) => (float[N,?] y) {{ y = Flatten(x) }}"
    camera, every_pixel = box(*shape, dtype=np.uint8), box(int(np.prod(shape)))
    with pytest.raises(UsageError, match="pixel_max"):
        build(graph, camera, every_pixel)
    policy = build(graph, camera, every_pixel, pixel_max=1)
    assert (policy.act(camera.high[None], context(1)) == 1).all()


def test_a_pixel_scale_that_nothing_uses_is_refused(build):
    with pytest.raises(UsageError, match="pixel_max is set, but"):
        build(NEGATE, box(2), box(2), pixel_max=1)


def test_an_integer_that_the_input_cannot_hold_does_not_wrap_around(build):
    graph = "(int8[N,2] obs) => (float[N,2] actions) { actions = Cast <to = 1> (obs) }"
    policy = build(graph, box(2, dtype=np.uint8), box(2))
    assert policy.act(np.uint8([[5, 127]]), context(1)).tolist() == [[5, 127]]
    with pytest.raises(RollwrightError, match="'obs' takes int8, and the observation holds 200"):
        policy.act(np.uint8([[5, 200]]), context(1))


def test_a_leaf_that_is_joined_into_one_input_is_not_guessed_for_another(build):
    graph = "(float[N,2] obs, float[N,2] memory) => (float[N,2] actions) { actions = Add(obs, memory) }"
    with pytest.raises(UsageError, match="can't tell what feeds 'memory'"):
        build(graph, box(2), box(2), inputs={"obs": [""]})


def test_a_choice_that_the_env_does_not_have_is_never_played(build):
    graph = "(float[N,5] obs) => (int64[N,1] actions) { actions = ArgMax <axis = 1> (obs) }"
    policy = build(graph, box(5), spaces.Discrete(3))
    assert policy.act(np.eye(5)[[2]], context(1)).tolist() == [2]
    with pytest.raises(RollwrightError, match=r"chose 3.*Discrete\(3\)"):
        policy.act(np.eye(5)[[3]], context(1))


def test_a_continuous_policy_is_refused_on_a_discrete_env(build):
    graph = "(float[N,1] obs) => (float[N,1] actions) { actions = Sigmoid(obs) }"
    with pytest.raises(UsageError, match=r"policy: actions: float32\(1,\)\n  env:    Discrete\(2\)"):
        build(graph, box(1), spaces.Discrete(2))


def adding(*names, output="actions"):
    ports = ", ".join(f'float[N,2] "{name}"' for name in names)
    quoted = ", ".join(f'"{name}"' for name in names)
    return f'({ports}) => (float[N,2] "{output}") {{ "{output}" = Sum({quoted}) }}'


def leaves(*paths):
    return spaces.Dict({path: box(2) for path in paths})


@pytest.mark.parametrize("others", [[], ["top"]], ids=["alone", "by elimination"])
@pytest.mark.parametrize(
    ("name", "path"),
    [("wrist", "side"), ("observation.images.wrist", "images/side"), ("leftWrist", "right_wrist"),
     ("cam_0", "cam_1"), ("camera1", "camera10"), ("joint_pos", "joint_vel"), ("qpos", "qvel"),
     ("front_depth", "front_rgb"), ("achieved_goal", "desired_goal"), ("obs_2", "1"), ("hidden", "state"),
     ("h_in", "state"), ("goal", "observation"), ("privileged_obs", "policy"), ("obs", "critic"),
     ("poignée", "côté"), ("cam_a", "cam_b"), ("hand_l", "hand_r")],
)  # fmt: skip
def test_an_input_never_gets_a_leaf_whose_name_contradicts_its_own(build, name, path, others):
    graph, space = adding(name, *others), leaves(path, *others)
    with pytest.raises(UsageError, match=rf"what feeds '{name}': the leaf '{path}' is left"):
        build(graph, space, box(2))
    assert (
        build(graph, space, box(2), inputs={name: path})
        .act(dict.fromkeys(space, rows(1, 2)), context(1))
        .any()
    )


@pytest.mark.parametrize("others", [[], ["top"]], ids=["alone", "by elimination"])
@pytest.mark.parametrize(
    ("name", "path"),
    [("obs", "lidar"), ("input.1", "camera0"), ("onnx::Gemm_0", "wrist"), ("x", "goal"),
     ("image", "wrist"), ("wrist", "pixels"), ("observation.images.wrist", "cameras/wrist_rgb"),
     ("proprio", "agent_pos"), ("qpos", "joint_positions"), ("depth", "cameras/front"), ("obs_0", "state"),
     ("observation.state", "joints"), ("command", "goal"), ("actor_obs", "policy"),
     ("input_1:0", "arm_2")],
)  # fmt: skip
def test_an_input_gets_the_last_leaf_where_their_names_can_agree(build, name, path, others):
    policy = build(adding(name, *others), leaves(path, *others), box(2))
    observation = {path: rows(1, 2)} | dict.fromkeys(others, np.zeros((1, 2), np.float32))
    np.testing.assert_array_equal(policy.act(observation, context(1)), rows(1, 2))


@pytest.mark.parametrize(
    ("graph", "space", "given", "line"),
    [
        (adding("hand"), leaves("wrist"), {}, 'inputs: {"hand": "wrist"}'),
        (adding("a", "no"), leaves("b", "on"), {"inputs": {"a": "b"}}, 'inputs: {"a": "b", "no": "on"}'),
        (adding("height_scan"), leaves("policy", "height"), {}, 'inputs: {"height_scan": "height"}'),
        (adding("obs", output="value"), box(2), {}, 'actions: "value"'),
    ],
)
def test_a_refusal_by_name_gives_the_line_that_settles_it(build, graph, space, given, line):
    with pytest.raises(UsageError, match=re.escape(f"put `{line}` under `policy`")):
        build(graph, space, box(2), **given)
    build(graph, space, box(2), **yaml.safe_load(line))


@pytest.mark.parametrize(("path", "warned"), [("images/wrist", False), ("image", True)])
def test_a_match_that_rests_on_elimination_alone_is_warned_of(build, caplog, path, warned):
    build(adding("top", "wrist"), leaves("top", path), box(2))
    assert ("only because that is left" in caplog.text) == warned


@pytest.mark.parametrize("name", ["critic_obs", "height_scan"])
def test_the_policy_group_does_not_feed_an_input_that_is_named_after_another(build, name):
    with pytest.raises(UsageError, match=f"can't tell what feeds '{name}'"):
        build(adding(name), leaves("policy", "critic", "height"), box(2))


@pytest.mark.parametrize(
    ("output", "action_space"),
    [("value", box(2)), ("log_std", box(2)), ("actions/left", leaves("right")), ("gripper", leaves("arm"))],
)
def test_an_only_output_that_is_named_as_something_else_is_no_action(build, output, action_space):
    with pytest.raises(UsageError, match=r"policy\.actions"):
        build(adding("obs", output=output), box(2), action_space)
    build(adding("obs", output=output), box(2), action_space, actions=output)


@pytest.mark.parametrize(
    ("output", "action_space"),
    [("q_values", spaces.Discrete(2)), ("tanh_1", leaves("arm")), ("23", leaves("arm")), ("torque", box(2))],
)
def test_any_other_only_output_is_the_action(build, output, action_space):
    assert build(adding("obs", output=output), box(2), action_space).act(rows(1, 2), context(1)) is not None


@pytest.mark.parametrize(
    ("action_space", "shape"),
    [(spaces.Discrete(3, start=-1), (1,)), (spaces.MultiDiscrete([3], start=[-1]), (1, 1))],
)
@pytest.mark.parametrize(("choices", "action"), [("indices", 0), ("values", 1), (None, 1)])
def test_choices_that_do_not_start_at_zero_are_shifted_or_not_as_told(
    build, caplog, action_space, shape, choices, action
):
    graph = "(float[N,3] obs) => (int64[N,1] actions) { actions = ArgMax <axis = 1> (obs) }"
    policy = build(graph, box(3), action_space, choices=choices)
    assert policy.act(np.eye(3)[[1]], context(1)).tolist() == np.full(shape, action).tolist()
    assert ("policy.choices" in caplog.text) == (choices is None)


def test_ml_agents_counts_its_choices_from_zero(build):
    observation_space = spaces.Tuple([box(6, 8, 3, dtype=np.uint8), box(3)])
    policy = build(ML_AGENTS, observation_space, spaces.Discrete(2, start=1))
    assert policy.act((np.zeros((1, 6, 8, 3), np.uint8), rows(1, 3)), context(1)).tolist() == [2]


TRACKING = """(float[1,2] obs, float[1,1] time_step) => (float[1,2] actions, float[1,1] joint_pos,
    float[1,1] joint_vel, float[1,1] body_pos_w, float[1,1] body_quat_w) {
    actions = Neg(obs)
    joint_pos = Abs(time_step) joint_vel = Abs(time_step)
    body_pos_w = Abs(time_step) body_quat_w = Abs(time_step)
}"""


def test_mjlabs_tracking_export_needs_no_keys_and_any_other_clock_does(build):
    space, observation = leaves("actor", "critic"), {"actor": rows(3, 2), "critic": rows(3, 2) + 1}
    np.testing.assert_array_equal(build(TRACKING, space, box(2)).act(observation, context(3)), -rows(3, 2))
    with pytest.raises(UsageError, match=r"(?s)'time_step'.*policy\.constants"):
        build(TRACKING.replace("body_pos_w", "phase"), space, box(2))


@pytest.mark.parametrize(
    ("port", "value"),
    [("[N,2]", 2), ("[N,2]", [2, 3]), ("[1,1]", 2), ("", 2), ("[2]", [2, 3]), ("[N,?]", [2, 3])],
)
def test_a_constant_feeds_an_input_at_every_step(build, port, value):
    graph = f"(float[N,2] obs, float{port} gain) => (float[N,2] actions) {{ actions = Mul(obs, gain) }}"
    policy = build(graph, box(2), box(2), constants={"gain": value})
    np.testing.assert_array_equal(policy.act(rows(3, 2), context(3)), rows(3, 2) * np.float32(value))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"constants": {"gain": [1, 2, 3]}}, "does not fit the input gain"),
        ({"constants": {"gain": 0.5}}, "does not fit the input gain: int64"),
        ({"constants": {"gian": 1}}, "did you mean 'gain'"),
        ({"constants": {"gain": 1}, "inputs": {"gain": ""}}, "under both"),
        ({"constants": {"gain": 1, "obs": 1}}, "reads no observation"),
    ],
)
def test_a_wrong_constant_is_refused(build, keys, message):
    graph = "(float[N,2] obs, int64[N,2] gain) => (float[N,2] actions) { actions = Neg(obs) }"
    with pytest.raises(UsageError, match=message):
        build(graph, box(2), box(2), **keys)
