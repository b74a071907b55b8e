"""A finished trial's folder with chosen episodes."""

from rollwright.results.experiment import write_plan
from rollwright.results.folder import RunFolder
from rollwright.results.trials import TrialFolder
from rollwright.trials.spec import TrialsSpec

STAGES = (None, "grasped", "lifted", "placed")
STOPPED = {"end_reason": "stopped", "reward": None}


def line(block, reached, **more):
    facts = {
        "index": block,
        "block": block,
        "seed": block,
        "reward": 1.0,
        "length": 5,
        "end_reason": "truncated",
    }
    return facts | {"success": reached == 3, "score": reached / 3, "stage": STAGES[reached]} | more


def lines(*reached):
    return [line(block, stage) for block, stage in enumerate(reached)]


def void(block, reason):
    return line(block, 0, void=True, void_reason=reason, success=None, reward=None)


def write_trial(path, runs, status="completed", **keys):
    write_plan(
        path, "duel", dict.fromkeys(runs, ([0], {})), trials=TrialsSpec(runs=list(runs), **keys).model_dump()
    )
    for name, played in runs.items():
        folder = RunFolder.of(path, name, 0)
        folder.append_episode(*played)
        folder.write_result({"status": status, "metrics": {}})
        for one in played:
            TrialFolder.of(path, 0).append_turn({"block": one["block"], "run": name, "real": True})
    return path
