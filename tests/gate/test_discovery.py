import pytest

from rollwright.errors import UsageError
from rollwright.gate import gate_logs
from tests.events.logs import T0, write_log

OLD, NEW = "2026-01-01_10-00-00", "2026-01-02_10-00-00"
RSL, SB3, GAMES, UNITY = (
    "Train/mean_reward",
    "rollout/ep_rew_mean",
    "rewards/iter",
    "Environment/Cumulative Reward",
)


def lay_out(root, folders):
    """Each folder's run is newer than the one before, and its reward is its place in the list."""
    for place, (folder, tag) in enumerate(folders):
        write_log(root / folder, {tag: [place]}, opened=T0 + 100 * place)


def rewards(path, **options):
    return {
        job.name: job.metrics.get("reward") for job in gate_logs(path, lower={"reward": 0}, **options).jobs
    }


@pytest.fixture
def tree(tmp_path):
    layouts = (("rsl_rl/ant/%s", RSL), ("rl_games/ant/%s/summaries", GAMES), ("sb3/cart/%s/PPO_1", SB3))
    lay_out(tmp_path / "logs", [(folder % run, tag) for folder, tag in layouts for run in (OLD, NEW)])
    return tmp_path


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        (".", {"rsl_rl:ant": 1, "rl_games:ant": 3, "sb3:cart": 5}),
        ("logs", {"rsl_rl:ant": 1, "rl_games:ant": 3, "sb3:cart": 5}),
        ("logs/sb3", {"sb3:cart": 5}),
        ("logs/rl_games/ant", {"rl_games:ant": 3}),
        (f"logs/rl_games/ant/{OLD}", {f"rl_games:{OLD}": 2}),
        (f"logs/rl_games/ant/{OLD}/summaries", {f"rl_games:{OLD}": 2}),
        (f"logs/sb3/cart/{OLD}", {f"sb3:{OLD}": 4}),
        (f"logs/rsl_rl/ant/{OLD}/events.out.tfevents.{T0}.host", {f"rsl_rl:{OLD}": 0}),
    ],
)
def test_logs_may_be_any_level_of_isaac_labs_tree(tree, path, expected):
    assert rewards(tree / path) == expected


def test_one_run_of_a_tree_finds_the_key_of_its_task(tree):
    (tree / "t.yaml").write_text("m: {ant: {upper_thresholds: {reward: 5}}}")
    assert rewards(tree / "logs/rsl_rl/ant" / OLD, config=tree / "t.yaml") == {"rsl_rl:ant": 0}


def test_task_names_the_one_task_or_picks_from_several(tree):
    assert rewards(tree / "logs/sb3", task="Isaac-Cartpole-v0") == {"sb3:Isaac-Cartpole-v0": 5}
    assert rewards(tree / "logs", task="ant") == {"rsl_rl:ant": 1, "rl_games:ant": 3}
    with pytest.raises(UsageError, match="did you mean 'cart'"):
        rewards(tree / "logs", task="carts")
    with pytest.raises(UsageError, match="one run"):
        rewards(tree / "logs", duration=5)


@pytest.mark.parametrize("root", ["logs", "rsl_rl/logs", "rsl_rl/experiments", "sb3/logs", f"nightly/{OLD}"])
def test_tasks_stay_apart_whatever_lies_above_them(tmp_path, root):
    lay_out(tmp_path / root, [("a/1", RSL), ("a/2", RSL), ("b/1", RSL)])
    assert rewards(tmp_path / root) == {"rsl_rl:a": 1, "rsl_rl:b": 2}


def test_a_folder_of_sb3_runs_is_one_task(tmp_path):
    lay_out(tmp_path / "tb", [("PPO_9", SB3), ("PPO_10", SB3)])
    assert rewards(tmp_path / "tb") == {"sb3:tb": 1}


def test_every_behaviour_of_an_ml_agents_run_is_judged(tmp_path):
    lay_out(tmp_path, [("soccer/Striker", UNITY), ("soccer/Goalie", UNITY)])
    assert rewards(tmp_path / "soccer") == {"mlagents:soccer/Striker": 0, "mlagents:soccer/Goalie": 1}


def test_side_folders_of_a_run_are_no_runs_and_a_stray_file_hides_none(tmp_path):
    lay_out(tmp_path, [("run", RSL), ("run/losses_actor", "losses"), ("run/1700000200.123", RSL)])
    assert rewards(tmp_path / "run") == {"rsl_rl:run": 0}
    lay_out(tmp_path, [("task", RSL), ("task/later", RSL)])
    assert rewards(tmp_path / "task") == {"rsl_rl:task": 1}


def test_links_are_followed_once(tmp_path):
    lay_out(tmp_path, [("task/old", RSL), ("elsewhere", RSL)])
    (tmp_path / "task/new").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "task/latest").symlink_to("new")
    (tmp_path / "task/old/up").symlink_to(tmp_path)
    assert rewards(tmp_path / "task") == {"rsl_rl:task": 1}


def test_two_folders_of_one_name_are_two_jobs(tmp_path):
    lay_out(tmp_path, [("x/rsl_rl/ant/1", RSL), ("y/rsl_rl/ant/1", RSL)])
    assert sorted(rewards(tmp_path).values()) == [0, 1]


def test_rllibs_result_json_is_not_taken_for_ours(tmp_path):
    lay_out(tmp_path, [("trial", "ray/tune/episode_reward_mean")])
    (tmp_path / "trial/result.json").write_text('{"done": false}\n{"done": true}\n')
    assert rewards(tmp_path / "trial") == {"rllib:trial": 0}


@pytest.mark.parametrize("path", ["train_dir/walk", "train_dir/walk/.summary", "train_dir/walk/.summary/0"])
def test_sample_factorys_logs_are_found_in_their_dot_folder(tmp_path, path):
    lay_out(tmp_path, [("train_dir/walk/.summary/0", "reward/reward")])
    assert rewards(tmp_path / path) == {"sample_factory:walk": 0}


def test_dot_folders_hold_runs_but_for_those_of_tools(tmp_path):
    folders = ("old", ".new", ".git/x", ".Trash-1000/x", ".venv/lib/site-packages/x", ".ipynb_checkpoints")
    lay_out(tmp_path / "task", [(folder, RSL) for folder in folders])
    assert rewards(tmp_path / "task") == {"rsl_rl:task": 1}
