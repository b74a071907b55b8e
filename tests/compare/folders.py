"""Output folders and logs with chosen contents, written by the product's own writers."""

import numpy as np

from rollwright.events.writer import EventWriter
from rollwright.results.experiment import write_plan
from rollwright.results.folder import RunFolder
from rollwright.timing.summary import TimerStats

TRAINED = {"train": {"steps": 1000}}


def episodes(rewards, successes=None, seeded=True, **notes):
    successes = (
        [None] * len(rewards) if successes is None else [None if s is None else bool(s) for s in successes]
    )
    return [
        {"index": k, "seed": k if seeded else None, "reward": None if reward is None else float(reward)}
        | {"length": 10, "success": success, "terminated": True, "truncated": False, "end_reason": None}
        | notes
        for k, (reward, success) in enumerate(zip(rewards, successes, strict=True))
    ]


def noisy(mean, n=50, spread=1.0, seed=0):
    values = np.random.default_rng(seed).normal(size=n)
    return mean + spread * (values - values.mean())


def timers(self_ms, calls=1000):
    """Timers with these self times per call."""
    made = {}
    for path, own in self_ms.items():
        total = own + sum(ms for other, ms in self_ms.items() if other.startswith(f"{path}/"))
        made[path] = TimerStats.from_seconds([total / 1000] * calls)
        made[path].self_ms = own * calls
    return made


def write_folder(path, runs, specs=None, name="demo"):
    """`runs` maps a name to its seeds. A seed is None (it never started), a list of episodes, or a dict of
    `played`, `timers`, `curves` and keys of result.json."""
    specs = {run: (specs or {}).get(run, {}) for run in runs}
    write_plan(path, name, {run: (range(len(seeds)), specs[run]) for run, seeds in runs.items()})
    for run, seeds in runs.items():
        for seed, given in enumerate(seeds):
            if given is not None:
                given = dict(given) if isinstance(given, dict) else {"played": given}
                _write_seed(RunFolder.of(path, run, seed), given, "train" in specs[run])
    return path


def write_log(folder, curves):
    """The points are 100 steps apart, unless `curves` has their `steps`."""
    writer, curves = EventWriter(folder), dict(curves)
    steps = curves.pop("steps", None)
    for k, values in enumerate(zip(*curves.values(), strict=True)):
        writer.add_scalars(
            dict(zip(curves, values, strict=True)), k * 100 if steps is None else int(steps[k])
        )
    writer.close()
    return folder


def _write_seed(folder, given, trained):
    played = given.pop("played", [])
    for episode in played:
        folder.append_episode(episode)
    folder.write_timings(given.pop("timers", {}))
    if curves := given.pop("curves", None):
        write_log(folder.path, curves)
    columns = {"reward": "reward", "success_rate": "success", "episode_length": "length"}
    metrics = {
        metric: float(np.mean(values))
        if (values := [e[key] for e in played]) and None not in values
        else None
        for metric, key in columns.items()
    }
    result = {"status": "completed", "error": None, "steps": 1000, "duration_s": 2.0, "metrics": metrics}
    folder.write_result(result | {"trained": trained, "episodes": len(played)} | given)
