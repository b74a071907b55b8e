"""Privileged observation groups reach the critic alone."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

from rollwright import load_policy
from rollwright.errors import UsageError
from rollwright.policies.export.exporter import export_policy
from tests.simulator import Ticker
from tests.tasks import run, spied

TRAIN = {"steps": 16, "rollout_steps": 4, "epochs": 1}
VALUES = {"policy": 1, "critic": 2, "media": 3, "privileged": 4, "perception": 5}


class Grouped(Ticker):
    """Each group holds its own number."""

    def __init__(self, names, **facts):
        super().__init__()
        vars(self).update(facts)
        self._groups = {name: torch.full((4, 1), float(VALUES[name])) for name in names}
        self.single_action_space = spaces.Box(-np.inf, np.inf, (1,))

    def _observe(self):
        return self._groups


class ByName(torch.nn.Linear):
    def __init__(self, outputs):
        super().__init__(1, outputs)

    def forward(self, groups):
        return super().forward(groups["policy"])


def grouped(*names, **facts):
    return {"env": {"target": f"{__name__}:Grouped", "kwargs": {"names": names, **facts}}, "train": TRAIN}


def seen(folder, spec):
    """The groups in the actor's input and in the critic's."""
    columns = spied(folder, spec)[0]
    inputs = columns["observation"], columns.get("critic_observation", columns["observation"])
    return [
        set(rows) if isinstance(rows, dict) else {name for name, n in VALUES.items() if n in rows[0, 0]}
        for rows in inputs
    ]


@pytest.mark.parametrize(
    ("names", "actor", "critic"),
    [
        (("policy", "media", "privileged"), ["policy", "media"], ["policy", "media", "privileged"]),
        (("policy", "media", "perception"), ["policy", "media"], ["policy", "perception"]),
        (("policy", "critic"), ["policy"], ["policy", "critic"]),
        (("policy", "critic", "media"), ["policy", "media"], ["critic", "media"]),
        (("policy", "critic"), ["policy"], ["policy"]),
    ],
)
def test_each_network_sees_the_groups_that_the_task_or_the_file_gives_it(
    tmp_path, caplog, names, actor, critic
):
    groups, other = {"actor": actor, "critic": critic}, {"actor": names, "critic": names}
    assert seen(tmp_path / "task", grouped(*names, obs_groups=groups)) == [set(actor), set(critic)]
    by_file = {**grouped(*names, obs_groups=other), "policy": {"groups": groups}}
    assert seen(tmp_path / "file", by_file) == [set(actor), set(critic)]
    assert "groups" not in caplog.text


def test_with_no_word_from_either_the_names_decide_and_the_run_says_so(tmp_path, caplog):
    names = {"policy", "media", "privileged"}
    assert seen(tmp_path, grouped(*sorted(names))) == [{"policy", "media"}, names]
    assert "the actor sees the observation groups ['media', 'policy']" in caplog.text


def test_the_policy_plays_exports_and_moves_without_the_privileged_group(tmp_path):
    _, folder = run(tmp_path / "run", grouped("policy", "privileged"))
    policy, one = load_policy(folder.path), np.ones(1, np.float32)
    assert policy({"policy": one, "privileged": one * 50}) == policy({"policy": one})
    assert export_policy(folder.path, tmp_path / "policy.onnx").inputs == ["obs/policy: float32(N, 1)"]
    stored = {"type": "checkpoint", "path": str(folder.path)}
    tally, _ = run(tmp_path / "moved", {"env": grouped("policy")["env"], "policy": stored, "evaluate": {}})
    assert tally.episodes == 10


def test_a_users_network_keeps_its_dict_and_loaded_weights_all_their_input(tmp_path, caplog):
    own = {"type": "torch", "target": f"{__name__}:ByName"}
    spec = grouped(
        "policy", "privileged", obs_groups={"actor": ["policy"], "critic": ["policy", "privileged"]}
    )
    assert seen(tmp_path / "new", {**spec, "policy": own}) == [{"policy"}, {"policy", "privileged"}]
    torch.save(ByName(1).state_dict(), tmp_path / "actor.pt")
    loaded = {**own, "weights": str(tmp_path / "actor.pt")}
    assert seen(tmp_path / "loaded", {**spec, "policy": loaded})[0] == {"policy", "privileged"}
    assert "and the task says ['policy']" in caplog.text


def test_a_misspelt_group_is_refused(tmp_path):
    groups = {"actor": ["polcy"], "critic": ["policy"]}
    with pytest.raises(UsageError, match="did you mean 'policy'") as raised:
        run(tmp_path, {**grouped("policy", "media"), "policy": {"groups": groups}})
    assert raised.value.keys == ("policy", "groups")


def test_a_clip_that_can_do_nothing_is_named_in_a_run_and_in_an_export(tmp_path, caplog):
    def clipped(name, **bounds):
        caplog.clear()
        spec = {**grouped("policy"), "connectors": {"action": [{"type": "clip", **bounds}]}}
        export_policy(run(tmp_path / name, spec)[1].path, tmp_path / f"{name}.onnx")
        return caplog.text.count("the clip connector does nothing")

    assert (clipped("bare"), clipped("bounded", high=1)) == (2, 0)


def test_loaded_weights_on_a_task_whose_trainer_clips_are_told_to_clip(tmp_path, caplog):
    torch.save(ByName(1).state_dict(), tmp_path / "actor.pt")
    policy = {"type": "torch", "target": f"{__name__}:ByName", "weights": str(tmp_path / "actor.pt")}
    run(tmp_path / "run", {**grouped("policy", "media", clip_actions=1.0), "policy": policy})
    assert "{type: clip, low: -1.0, high: 1.0}" in caplog.text
