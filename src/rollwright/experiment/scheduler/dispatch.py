"""The loop that starts runs as they become ready and follows them to their end."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from rollwright.cli.progress import PlainProgress
from rollwright.cli.signals import Interrupts
from rollwright.errors import UsageError
from rollwright.experiment.executors.interface import Ended, Executor, Notice, RunRequest
from rollwright.experiment.executors.result import Ending, PendingResult
from rollwright.experiment.file.plan import Plan, RunId
from rollwright.experiment.file.spec import RunConfig
from rollwright.experiment.output import provenance
from rollwright.experiment.output.folder import Output
from rollwright.experiment.output.inputs import record_inputs
from rollwright.experiment.scheduler.schedule import Schedule, robot_addresses
from rollwright.results.locks import is_claimed
from rollwright.results.records import remove_drafts
from rollwright.timing.tree import format_tree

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
    ended: dict[RunId, Ended] = field(default_factory=dict)

    def __post_init__(self) -> None:
        sources = {run_id: source for run_id in self.run_ids if (source := self.plan.source_of(run_id))}
        remotes = {name: run.spec.env.remote for name, run in self.plan.runs.items() if run.spec.env.remote}
        addresses = {remote: robot_addresses(remote) for remote in set(remotes.values())}
        robots = {name: addresses[remote] for name, remote in remotes.items()}
        self._schedule = Schedule(list(self.run_ids), self.jobs, sources, robots)
        self._schedule.statuses = dict.fromkeys(self.output.completed, "completed")
        self._by_key = {str(run_id): run_id for run_id in self.run_ids}
        self._env_users = Counter(map(self._local_env, self.run_ids))
        self._git = provenance.git_state(self.plan.source_dir)
        self._elsewhere = set(sources.values()) - set(self.run_ids) - self.output.completed
        self._look_elsewhere()
        for run_id, source in sources.items():
            if self._schedule.statuses.get(source, "completed") != "completed":
                raise UsageError(
                    f"{run_id} uses the checkpoint of {source}, which is neither completed nor running in "
                    f"{self.output.path}; run it first, or add --only {source.name}:{source.seed}"
                )

    def run(self, executor: Executor, progress: PlainProgress, interrupts: Interrupts) -> None:
        schedule, passed_on = self._schedule, 0
        while schedule.running or (schedule.waiting and not interrupts.level):
            if interrupts.level > passed_on:
                passed_on = interrupts.level
                progress.tell(self._stopping(hurry=passed_on > 1))
                executor.stop(hurry=passed_on > 1)
            if not interrupts.level:
                self._start_ready(executor, progress)
            for event in executor.poll(POLL_S):
                if isinstance(event, Ended):
                    self._end(event, progress)
                elif isinstance(event, Notice):
                    progress.tell(f"{event.key} warning: {event.text}")
                else:
                    progress.update(event)
            progress.redraw()

    def _start_ready(self, executor: Executor, progress: PlainProgress) -> None:
        self._look_elsewhere()
        for run_id in self._schedule.take_stranded():
            cause = f"not started: it uses the checkpoint of {self.plan.source_of(run_id)}, which did not complete"
            self._end(PendingResult(self._request(run_id)).settle(Ending("failed", cause)), progress)
        for run_id in self._schedule.take_startable():
            if self.resume:
                remove_drafts(self.output.folder(run_id).path.rglob(".*"))
            record_inputs(self.output.folder(run_id), self.plan.runs[run_id.name].spec, self.plan.source_dir)
            progress.start(str(run_id))
            executor.start(self._request(run_id))

    def _look_elsewhere(self) -> None:
        """With --only, another command may be training the checkpoint that a run here waits for."""
        for source in list(self._elsewhere):
            folder = self.output.folder(source)
            if not is_claimed(folder.path):
                self._elsewhere.remove(source)
                self._schedule.end(source, (folder.read_result() or {}).get("status", "missing"))

    def _request(self, run_id: RunId) -> RunRequest:
        source, env = self.plan.source_of(run_id), self._local_env(run_id)
        config = RunConfig(
            experiment=self.plan.name,
            name=run_id.name,
            seed=run_id.seed,
            spec=self.plan.runs[run_id.name].spec,
            source_dir=str(self.plan.source_dir),
            checkpoint=str(self.output.folder(source).checkpoint.absolute()) if source else None,
            shares_env=self.jobs > 1 and env is not None and self._env_users[env] > 1,
        )
        return RunRequest(
            config, self.output.folder(run_id).path.absolute(), self.resume, self.trace, self._git
        )

    def _local_env(self, run_id: RunId) -> str | None:
        env = self.plan.runs[run_id.name].spec.env
        return env.id or env.target

    def _end(self, ended: Ended, progress: PlainProgress) -> None:
        run_id, status = self._by_key[ended.key], ended.result["status"]
        self.ended[run_id] = ended
        self._schedule.end(run_id, status)
        progress.end(
            ended.key, status, None if ended.fault else ended.result["error"] or ended.result["warning"]
        )
        if ended.fault:
            progress.tell(
                f"error: {self.plan.runs[run_id.name].document.error(ended.fault, ended.result['error'])}"
            )
        with contextlib.suppress(UsageError):  # the merge reports a damaged file
            if timers := self.output.folder(run_id).read_timings():
                progress.print(f"{run_id}\n{format_tree(timers)}\n")

    def _stopping(self, hurry: bool) -> str:
        parking = any(run_id.name in self._schedule.robots for run_id in self._schedule.running)
        robot = "; a run that drives a robot gets the time to park it" if parking else ""
        if hurry:
            return f"stopping now{robot}"
        return f"stopping: the runs are saving what they have (Ctrl+C again to end them now){robot}"
