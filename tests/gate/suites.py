"""An output folder with a suite in it."""

from rollwright.results.experiment import write_plan
from rollwright.results.suites import SweepPoint
from tests.compare.folders import episodes, noisy, write_folder


def won(count, of=10, seed=0):
    """Episodes with that many successes, and returns that no other seed has."""
    return episodes(noisy(count, of, seed=seed + 100 * count), [k < count for k in range(of)])


def write_suite(path, settings, spec=None):
    """`settings` maps a name to its tasks, and each task to its seeds as `write_folder` takes them."""
    runs, points = {}, {}
    for setting, tasks in settings.items():
        for place, (task, seeds) in enumerate(tasks.items()):
            runs[name := f"{setting}-{place}"] = seeds
            points[name] = SweepPoint(setting, {"task": task})
    write_folder(path, runs, dict.fromkeys(runs, spec or {}))
    write_plan(
        path, "demo", {name: (range(len(seeds)), spec or {}) for name, seeds in runs.items()}, points=points
    )
    return path
