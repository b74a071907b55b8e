"""Logs in CSV and JSON lines, and files of other formats."""

import gzip
import json
import time
import zipfile

import numpy as np
import pytest

from rollwright.compare.folders import read_folder
from rollwright.errors import RollwrightError
from rollwright.events import DamagedLogError, read_scalars
from rollwright.gate.logged import read_run
from rollwright.stats import JsonLinesWriter, StatsReporter
from tests.events.logs import T0, write_log
from tests.gate.calls import rsl_rl

ANY = ("--min", "reward=-1e9")
CLEAN = "step,reward,loss\n1000,-12.5,0.5\n2000,150.25,0.25\n3000,1200.75,0.125\n"
ROWS = [{"step": 1000, "reward": -12.5}, {"step": 2000, "reward": 150.25}, {"step": 3000, "reward": 1200.75}]
LINES = "".join(json.dumps(row) + "\n" for row in ROWS)


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def monitor(path, started, rows, more=""):
    return save(
        path,
        f'#{{"t_start": {started}, "env_id": "E"}}\nr,l,t{more}\r\n' + "".join(f"{row}\r\n" for row in rows),
    )


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace("\n", "\r"),
        "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
        "Run 3, résumé\n\n".encode("cp1252") + CLEAN.replace(",", " , ").encode() + b",,\nTotal,1338.5,1\n",
        'Global Step,Episode Return\n"1,000",\u221212.5\n"2,000",150.25\n"3,000","1,200.75"',
        "step;reward\n1.000;-12,5\n2.000;150,25\n3.000;1.200,75\n",
        ",step,reward\n0,3000.0,1200.75\n1,2e3,150.25\n2,1000,-12.5\n",
        CLEAN.replace("2000", "step,reward,loss\n2000") + "4000,1",
        "step,reward,eval\n1000,tensor(-12.5),\n1500,,7\n2000,150.25,\n3000,1200.75,\n",
        "tag,value,step\nreward,-12.5,1000\nloss,1,1000\nreward,150.25,2000\nreward,1200.75,3000\n",
        "episode,steps,reward\n1000,9,-12.5\n2000,30,150.25\n3000,12,1200.75\n",
        LINES,
        LINES.encode("utf-8-sig") + b'\n{"step": 4000, "rew',
        json.dumps(ROWS, indent=2),
    ],
)
def test_a_log_as_people_save_it_gives_the_same_curve(tmp_path, content):
    run = read_run(save(tmp_path / "log.csv", content))
    assert (run.faults, run.log.doubts) == ([], [])
    assert run.curve("reward").steps.tolist() == [1000, 2000, 3000]
    assert run.curve("reward").values.tolist() == [-12.5, 150.25, 1200.75]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (CLEAN.replace("150.25", "about 150"), "log.csv:3: reward is 'about 150'"),
        (CLEAN.replace("150.25", "150,25"), "log.csv:3: 4 cells under a header of 3"),
        (CLEAN.replace("2000", "2000.5"), "not a whole number"),
        (CLEAN.replace("loss", "reward"), "two columns are named 'reward'"),
        ("step;reward\n1;1,234\n", "is the comma in '1,234' a decimal mark"),
        ("a,reward\n1,2\n3,4\n5,6\n", "without a step column"),
        (LINES.replace("150.25}", "150.25"), "log.csv:2: not JSON"),
        ('{"step":' + "[" * 100_000 + "\n", "not JSON"),
        (CLEAN + "4000,nan,1\n", "reward ends NaN"),
        ("reward,step\n1,1\n2,2\n#NUM!,3\n", "reward ends NaN"),
        (LINES + '{"step": 4000, "reward": null}\n', "reward ends NaN"),
        ("step,reward\n", "no scalars"),
        ("", "no scalars"),
    ],
    ids=range(13),
)
def test_a_bad_table_fails_and_names_its_cause(gate, tmp_path, content, words):
    call = gate(save(tmp_path / "log.csv", content), *ANY)
    assert call.code == 1 and words in call.out and "damaged" not in call.out


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (CLEAN + "4000,,1\n5000,,1\n", "reward is blank from log.csv:5 on"),
        ("seed,step,reward\n0,1,1\n0,2,1\n1,1,5\n1,2,5\n", "2 values of seed"),
        (CLEAN + ",446,0.3\n", "log.csv:5 has no step"),
    ],
)
def test_a_doubtful_table_warns(gate, tmp_path, content, words):
    call = gate(save(tmp_path / "log.csv", content), *ANY)
    assert call.code == 0 and words in call.job["warnings"][0]


def test_our_own_json_lines_and_nested_ones_are_read(gate, tmp_path):
    with StatsReporter("walk", [JsonLinesWriter(tmp_path / "run/stats.jsonl")]) as reporter:
        reporter.add_property("lr", 0.1)
        for step in (1, 2):
            reporter.add_stat("Rollout/Reward", 10 * step)
            reporter.write_stats(step)
    assert gate("run", *ANY, "--max-age", "1h", "--strict").kpi["rollwright:run"]["reward"] == 15
    nested = save(tmp_path / "w.jsonl", '{"_step": 1, "eval": {"score": 3}}\n')
    assert gate(nested, "--min", "eval/score=3").code == 0


def test_monitor_files_are_one_curve_in_the_order_that_episodes_ended(gate, tmp_path):
    monitor(tmp_path / "run/0.monitor.csv", T0, ["1,10,2,False", "3,30,9,True"], ",is_success")
    monitor(tmp_path / "run/1.monitor.csv", T0 + 1, ["2,20,4,True"], ",is_success")
    monitor(tmp_path / "run/2.monitor.csv", T0 - 99, ["999,5,4"])
    monitor(tmp_path / "run/eval.monitor.csv", T0, ["77,5,4"])
    curve = read_run(tmp_path / "run").curve("reward")
    assert (curve.steps.tolist(), curve.values.tolist()) == ([10, 30, 60], [1, 2, 3])
    job = gate("run", "--min", "r=3", "--min", "success_rate=0.6", "--min", "eval/r=77", "--since", T0).job
    assert (job["success"], job["reward"], job["success_rate"], job["duration"]) == (True, 2, 0.6667, 9)


def test_a_table_without_times_is_never_fresh_and_may_be_the_newest(gate, tmp_path):
    save(tmp_path / "runs/seed_9.csv", "step,reward\n1,0\n")
    save(tmp_path / "runs/try_10.csv", "step,reward\n1,5\n")
    call = gate("runs", "--min", "reward=1")
    assert call.job["reward"] == 5 and "seed_9.csv has no times" in call.job["warnings"][0]
    assert "age is unknown" in gate("runs", *ANY, "--since", int(time.time()) - 99).job["msg"]


def test_tables_with_different_stats_are_one_run(gate, tmp_path):
    save(tmp_path / "run/train.csv", CLEAN)
    save(tmp_path / "run/eval.csv", "step,score\n1,4\n")
    save(tmp_path / "run/config.json", '{"steps": 5, "lr": 1}')
    assert gate("run", *ANY, "--min", "score=4", "--strict").code == 0


def test_an_export_beside_event_files_is_no_run_but_a_trainers_table_is(gate, tmp_path):
    rsl_rl(tmp_path / "logs/rsl_rl/ant/1")
    save(tmp_path / "logs/rsl_rl/ant/1/export.csv", CLEAN)
    save(tmp_path / "logs/summary.csv", CLEAN)
    save(tmp_path / "logs/mine/cart/1/log.csv", CLEAN)
    kpi = gate("logs", *ANY).kpi
    assert (kpi["rsl_rl:ant"]["reward"], kpi["mine:cart"]["reward"]) == (10, 446.1667)
    assert kpi["overall"]["not_judged"] == ["logs"]


def test_a_sound_file_of_another_format_is_named(gate, tmp_path):
    events = rsl_rl(tmp_path / "run")
    np.savez(tmp_path / "evaluations.npz", a=[1])
    with zipfile.ZipFile(tmp_path / "log.xlsx", "w") as file:
        file.writestr("a", "b")
    pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:0\n"
    for path, words in [
        ("evaluations.npz", "a NumPy archive"),
        ("log.xlsx", "an Excel workbook"),
        (save(tmp_path / "gz" / f"{events.name}.gz", gzip.compress(events.read_bytes())).parent, "gzip"),
        (save(tmp_path / "lfs" / events.name, pointer).parent, "git lfs pull"),
        (save(tmp_path / "wandb/run-1.wandb", b":W&B\xe1\xbe\0\1\2\3").parent, "Weights & Biases"),
        (save(tmp_path / "model.bin", bytes(range(1, 200))), "a format that is not known"),
    ]:
        call = gate(path, *ANY)
        assert call.code == 1 and words in call.out and "damaged" not in call.out
    with pytest.raises(DamagedLogError, match=r"evaluations\.npz is a NumPy archive"):
        read_scalars("evaluations.npz")
    assert read_scalars(save(tmp_path / "log.csv", CLEAN), "loss")["loss"].values.tolist() == [
        0.5,
        0.25,
        0.125,
    ]


def test_a_file_only_named_like_events_is_passed_over_unless_it_may_be_newer(gate, tmp_path):
    events = rsl_rl(tmp_path / "run")
    save(tmp_path / "run/tfevents-notes.txt", "the second try went well")
    save(tmp_path / f"run/._{events.name}", b"\0\5\x16\7" * 9)
    call = gate("run", *ANY, "--strict")
    assert call.code == 0 and "tfevents-notes.txt is a text file" in call.out
    save(tmp_path / f"run/events.out.tfevents.{T0 + 99}.gz", gzip.compress(events.read_bytes()))
    assert gate("run", *ANY).code == 1


def test_compare_reads_tables_through_the_same_discovery(tmp_path):
    for seed in (1, 2):
        save(tmp_path / f"walk/seed{seed}/log.csv", f"step,return\n1,0\n2,{seed}\n")
    (run,) = read_folder(tmp_path / "walk").runs.values()
    assert [seed.finals["reward"] for seed in run.seeds] == [1, 2]


def with_a_setting(rewards):
    return "step,reward,layers\n" + "".join(f'{k},{reward},"64,64"\n' for k, reward in enumerate(rewards))


def test_a_setting_with_a_comma_does_not_make_rewards_a_thousand_times_larger(tmp_path):
    path = save(tmp_path / "log.csv", with_a_setting([0.5, 12.25, 101.125]))
    assert read_scalars(path)["reward"].values.tolist() == [0.5, 12.25, 101.125]
    for rewards in ([100.125, 101.125], [0.5, 101.125]):
        with pytest.raises(RollwrightError, match=r"is the point in '10.\.125' a decimal mark\? '64,64' has"):
            read_scalars(save(path, with_a_setting(rewards)))


def test_a_curve_may_be_called_total_or_mean(tmp_path):
    path = save(tmp_path / "log.csv", "name,step,value\nactor,1,1\ntotal,1,2\nactor,2,1\ntotal,2,9\n")
    assert read_scalars(path)["total"].values.tolist() == [2, 9]
    assert read_scalars(save(path, "mean,step\n")) == {}


def test_a_log_that_is_null_for_its_long_second_half_ends_nan(tmp_path):
    rows = (json.dumps({"step": k, "reward": 1 if k < 30_000 else None}) + "\n" for k in range(60_000))
    assert (
        np.isnan(read_scalars(save(tmp_path / "log.jsonl", "".join(rows)))["reward"].values).sum() == 30_000
    )


def test_a_table_over_the_limit_is_refused_unread(tmp_path):
    with save(tmp_path / "log.csv", CLEAN * 2000).open("ab") as file:
        file.truncate((32 << 20) + 1)
    with pytest.raises(RollwrightError, match="larger than the 32 MiB"):
        read_scalars(tmp_path / "log.csv")


JACKPOTS = [500 if k % 10 == 0 else 10 for k in range(300)]  # any 100 in a row have a mean of 59


def test_a_monitor_file_is_judged_on_its_best_hundred_episodes_in_a_row(gate, tmp_path):
    monitor(tmp_path / "run/0.monitor.csv", T0, [f"{r},{r},{t}" for t, r in enumerate([1] * 50 + JACKPOTS)])
    job = gate("run", "--min", "reward=400", "--min", "episode_length=400").job
    assert (job["success"], job["reward"], job["episode_length"]) == (False, 59, 59)
    assert gate("run", "--min", "reward=59", "--min", "reward:best8=500", "--strict").code == 0


@pytest.mark.parametrize("tag", ["charts/episodic_return", "episode_return"])
def test_a_pass_on_the_best_of_single_episodes_is_noted_and_fails_no_healthy_run(gate, tmp_path, tag):
    write_log(tmp_path / "run", {tag: JACKPOTS})
    call = gate("run", "--min", "reward=400", "--strict")
    assert (call.code, call.job["reward"]) == (0, 500) and "in a row is 59." in " ".join(call.out.split())
    assert "in a row" not in gate("run", "--min", "reward=59", "--min", "reward:best8=400").out
    assert gate("run", "--strict", config=gate("run", "--suggest").out).code == 0


def test_a_seed_of_the_batch_that_passes_on_its_best_episodes_is_a_warning(gate, tmp_path):
    for seed, returns in enumerate([JACKPOTS, [500] * 300]):
        write_log(tmp_path / f"t/seed{seed}", {"charts/episodic_return": returns}, opened=T0 + 9999 * seed)
    assert "seed0 is of the same batch" in gate("t", "--min", "reward=400", "--strict").job["msg"]
