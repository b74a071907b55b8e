"""The loop that starts runs as they become ready and follows them to their end."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from rollwright.errors import UsageError
from rollwright.experiment.executors.interface import Ended, Executor, Notice, Report, RunRequest, Stop
from rollwright.experiment.executors.result import Ending, PendingResult
from rollwright.experiment.file.plan import Plan, RunId
from rollwright.experiment.listener import Listener
from rollwright.experiment.output import provenance
from rollwright.experiment.output.folder import Output
from rollwright.experiment.output.inputs import record_inputs
from rollwright.experiment.scheduler.schedule import Schedule, robot_addresses
from rollwright.results.locks import is_claimed
from rollwright.results.records import remove_drafts

POLL_S = 0.1


@dataclass
class Dispatch:
    plan: Plan
    output: Output
    run_ids: Sequence[RunId]
    """Those still to be done."""
    jobs: int
    resume: bool
    trace: bool
    listener: Listener
    ended: dict[RunId, Ended] = field(default_factory=dict)
    mistakes: list[UsageError] = field(default_factory=list)
    poll_trackers: Callable[[], None] = lambda: None

    def __post_init__(self) -> None:
        sources = {run_id: self._needs(run_id) for run_id in self.run_ids}
        remotes = {name: own for name, run in self.plan.runs.items() if (own := run.spec.remotes)}
        addresses = {remote: robot_addresses(remote) for remote in set[str]().union(*remotes.values())}
        robots = {
            name: frozenset[str]().union(*map(addresses.__getitem__, own)) for name, own in remotes.items()
        }
        self._schedule = Schedule(list(self.run_ids), self.jobs, sources, robots)
        self._schedule.statuses = dict.fromkeys(self.output.completed, "completed")
        self._by_key = {str(run_id): run_id for run_id in self.run_ids}
        self._env_users = Counter(env for run_id in self.run_ids for env in self._local_envs(run_id))
        self._git = provenance.git_state(self.plan.source_dir)
        self._elsewhere = set[RunId]().union(*sources.values()) - set(self.run_ids) - self.output.completed
        self._look_elsewhere()
        for run_id, needs in sources.items():
            if source := self._failed(needs):
                raise UsageError(
                    f"{run_id} uses the {needs[source]} of {source}, which is neither completed nor running "
                    f"in {self.output.path}; run it first, or add --only {source.name}:{source.seed}"
                )

    def run(self, executor: Executor, stop: Stop) -> None:
        schedule, passed_on = self._schedule, 0
        stop.moves_robot = any(run_id.name in schedule.robots for run_id in self.run_ids)
        while schedule.running or (schedule.waiting and not stop.level):
            if stop.level > passed_on:
                passed_on = stop.level
                parking = any(run_id.name in schedule.robots for run_id in schedule.running)
                self.listener.on_stopping(passed_on > 1, parking)
                executor.stop(hurry=passed_on > 1)
            if not stop.level:
                self._start_ready(executor)
            for event in executor.poll(POLL_S):
                if isinstance(event, Ended):
                    self._end(event)
                elif isinstance(event, Notice):
                    self.listener.on_notice(event)
                elif isinstance(event, Report):
                    go_on = stop.level or self.listener.on_stats(event)
                    if not stop.level:  # else it takes no further step, and the stop ends its wait
                        executor.answer(event, bool(go_on))
                else:
                    stop.moves_robot |= bool(event.on_hardware)
                    self.listener.on_update(event)
            self.poll_trackers()
            self.listener.on_poll()

    def _start_ready(self, executor: Executor) -> None:
        self._look_elsewhere()
        for run_id in self._schedule.take_stranded():
            source = self._failed(needs := self._needs(run_id))
            assert source is not None
            cause = f"not started: it uses the {needs[source]} of {source}, which did not complete"
            self._end(PendingResult(self._request(run_id)).settle(Ending("failed", cause)))
        for run_id in self._schedule.take_startable():
            self._prepare(run_id)
            self.listener.on_start(str(run_id))
            executor.start(self._request(run_id))

    def _needs(self, run_id: RunId) -> dict[RunId, str]:
        return self.plan.needs_of(run_id)

    def _prepare(self, run_id: RunId) -> None:
        if self.resume:
            remove_drafts(self.output.folder(run_id).path.rglob(".*"))
        record_inputs(self.output.folder(run_id), self.plan.runs[run_id.name].spec, self.plan.source_dir)

    def _failed(self, sources: Iterable[RunId]) -> RunId | None:
        statuses = self._schedule.statuses
        return next((source for source in sources if statuses.get(source, "completed") != "completed"), None)

    def _look_elsewhere(self) -> None:
        """With --only, another command may be training the checkpoint that a run here waits for."""
        for source in list(self._elsewhere):
            folder = self.output.folder(source)
            if not is_claimed(folder.path):
                self._elsewhere.remove(source)
                self._schedule.end(source, (folder.read_result() or {}).get("status", "missing"))

    def _request(self, run_id: RunId) -> RunRequest:
        source = self.plan.source_of(run_id)
        config = self.plan.config(
            run_id,
            checkpoint=str(self.output.folder(source).checkpoint.absolute()) if source else None,
            shares_env=self.jobs > 1 and any(self._env_users[env] > 1 for env in self._local_envs(run_id)),
            datasets={
                recorder.name: str(self.output.folder(recorder).dataset.absolute())
                for recorder in self.plan.data_sources_of(run_id)
            },
        )
        path, watched = self.output.folder(run_id).path.absolute(), self.listener.watches_stats
        return RunRequest(config, path, self.resume, self.trace, self._git, watched=watched)

    def _local_envs(self, run_id: RunId) -> set[str]:
        return {name for env in self.plan.runs[run_id.name].spec.envs if (name := env.id or env.target)}

    def _end(self, ended: Ended) -> None:
        run_id, status = self._by_key[ended.key], ended.result["status"]
        self.ended[run_id] = ended
        self._schedule.end(run_id, status)
        timers = {}
        with contextlib.suppress(UsageError):  # the merge reports a damaged file
            timers = self.output.folder(run_id).read_timings()
        cause = ended.result["error"] or ended.result["warning"]
        self.listener.on_end(ended.key, status, None if ended.fault else cause, timers)
        if ended.fault:
            self.mistakes.append(self.plan.runs[run_id.name].document.error(ended.fault, cause))
            self.listener.on_message(f"error: {self.mistakes[-1]}")
