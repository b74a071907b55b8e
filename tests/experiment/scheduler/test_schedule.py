from rollwright.experiment.file.plan import RunId
from rollwright.experiment.scheduler.schedule import Schedule, robot_addresses


def test_runs_that_share_a_robot_go_one_at_a_time_however_they_spell_it():
    run_ids = [RunId("a", 0), RunId("a", 1), RunId("b", 0), RunId("other", 0), RunId("sim", 0)]
    remotes = {"a": "localhost:5", "b": "127.0.0.1:5", "other": "127.0.0.1:6"}
    schedule = Schedule(list(run_ids), 8, {}, {run: robot_addresses(at) for run, at in remotes.items()})
    assert schedule.take_startable() == [run_ids[0], run_ids[3], run_ids[4]]
    assert schedule.take_startable() == []
    schedule.end(run_ids[0], "failed")
    assert schedule.take_startable() == [run_ids[1]]
