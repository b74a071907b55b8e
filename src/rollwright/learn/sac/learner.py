"""SAC behind the learner interface."""

from __future__ import annotations

import itertools
import logging
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from rollwright.connectors.connector import State, is_built_in, join_states, state_under
from rollwright.connectors.normalize import Normalize
from rollwright.data.context import Context
from rollwright.envs.interface import BatchedEnv
from rollwright.errors import UsageError, blamed_on
from rollwright.learn.checkpoints import TrainState
from rollwright.learn.data.connectors import ActionInverse, needed_leaves
from rollwright.learn.data.episodes import CHECKSUM, RecordedEpisode, checksum, has_other_data, read_episodes
from rollwright.learn.interface import Learner, RunFacts, UpdateResult
from rollwright.learn.sac.actions import ActionRows
from rollwright.learn.sac.actors import needs_torch
from rollwright.learn.sac.best import BestPolicy
from rollwright.learn.sac.collector import Collector
from rollwright.learn.sac.demonstrations import demonstrations, has_other_rewards, to_imitate
from rollwright.learn.sac.explorer import MOST_DEVIATIONS, Explorer
from rollwright.learn.sac.infinities import InfinityProbe
from rollwright.learn.sac.places import InProcess, OwnProcess, Progress
from rollwright.learn.sac.relabelling import Relabelling
from rollwright.learn.sac.replay_files import ReplayFiles
from rollwright.learn.sac.segments import Segment
from rollwright.learn.sac.spec import SacSpec
from rollwright.policies.correction import CorrectedPolicy
from rollwright.policies.exploration import describe_noise, describe_sizes
from rollwright.policies.saved import Checkpoint
from rollwright.timing import Timer

_log = logging.getLogger(__name__)
_BEST = "optimizer.best"
_MOST_OUT_OF_REACH = 0.25


class SacLearner(Learner[None]):
    threads = 1
    scores_itself = True

    def __init__(self, spec: SacSpec, start: Checkpoint, env: BatchedEnv, run: RunFacts) -> None:
        self._spec, self._start, self._env, self._on_robot = spec, start, env, run.on_robot
        _require_connectors_fit(start)
        self._episodes = read_episodes(run.data, env, start.config.chunk, needed_leaves(start.config))
        _check_demonstrations(self._episodes, env, start)
        env.request_ticks()
        in_real_time = run.on_robot and not env.unpaced  # an unpaced arm would outrun the learner
        self.beside_env = in_real_time if spec.own_process is None else spec.own_process
        self.ends_with_episodes = self.beside_env or run.on_robot
        if spec.device not in (None, "cpu") and not needs_torch(start):
            _log.warning(
                f"train.device is {spec.device!r}, but SAC learns on the CPU here: "
                "only a network with cameras, or a torch network of your own, learns on the device"
            )
        place = OwnProcess if self.beside_env else InProcess
        self._place = place(spec, start, run.seed, run.folder, spec.device or "cpu")
        self.agent = self._explorer = Explorer(start, correlated=bool(spec.data))
        chunk = start.config.chunk
        self._rows = ActionRows(self.agent.pipelines.actions, chunk)
        base_rows = self._base_rows if start.config.base else None
        self.observer = self._collector = Collector(
            env, ActionRows(env.action_space, chunk), base_rows, InfinityProbe(start)
        )
        self._files = ReplayFiles(run.folder / "replay")
        self._best = BestPolicy(state_under(_BEST, start.state))
        data_checksum = checksum(self._episodes)
        self._state = {**start.state, CHECKSUM: np.array(data_checksum)}
        if has_other_data(start.state, data_checksum):
            _log.warning(  # a refusal would cost the ticks on the robot, which hold whatever the data is
                f"train.data has changed since step {TrainState.of(start).steps:,}, "
                "so the run goes on with other demonstrations than it began with"
            )
        self._progress: Progress | None = None
        self._relabelling, self.stored = Relabelling(env), self._files.steps()
        self._ticks = 0
        self._warning = _describe_exploration(start, env) if env.hardware else None
        if self._warning:
            _log.warning(self._warning)

    def pretrain(self, tell: Callable[[int, int], None]) -> None:
        def tell_updates(updates: int) -> None:
            if updates <= total:  # beyond it, a resume only makes those that its stored ticks call for
                tell(updates, total)

        if (done := int(self._state.get("optimizer.updates", 0))) < (total := self._spec.pretraining):
            self._env.push_status({}, "learning from the demonstrations, before the first move")
            tell(done, total)
        with Timer("pretrain" if done < total else "load_replay"):
            shown = demonstrations(self._episodes, self._start, self._env)
            taught = zip(shown, itertools.repeat(True))
            progress = self._note(self._place.load(itertools.chain(taught, self._stored()), tell_updates))
        if progress.out_of_reach > _MOST_OUT_OF_REACH:
            limit = "train.max_correction" if self._start.config.base else "the action connectors' scale"
            _log.warning(
                f"{progress.out_of_reach:.0%} of the demonstrated actions are out of the policy's reach, "
                f"so it can't imitate them; raise {limit}"
            )
        if self._warning:
            self._env.push_status({}, self._warning)

    def begin_rollout(self, actions_left: int, random: np.random.Generator) -> int:
        self._explorer.adopt(self._state, random)
        return min(self._spec.rollout_steps, actions_left)

    def end_rollout(self, context: Context) -> None:
        return

    def update(self, data: None, remaining: float, random: np.random.Generator, insist: bool) -> UpdateResult:
        with Timer("learn"):
            with Timer("rewards"):
                segments = self._collector.take(wait=not self.beside_env)
            episodes, self._collector.results = self._collector.results, []
            corrected = self._keep(segments, ask=False)
            score = self._best.note([episode for episode in episodes if not episode.void], self._state)
            with Timer("update"):
                progress = self._note(self._place.advance([*segments, *corrected]))
        masked = sum(int(np.isnan(segment.rewards).sum()) for segment in segments)
        ticks, self._ticks = self._collector.ticks - self._ticks, self._collector.ticks
        write_now = self._on_robot and bool(episodes or corrected)
        return UpdateResult(masked, ticks - masked, losses=progress.losses, score=score, write_now=write_now)

    def finish(self) -> None:
        self._state |= self._best.to_end_on()
        due = self._spec.updates_for(ticks := self.stored.all + self._collector.ticks)
        made = max(int(self._state.get("optimizer.updates", 0)) - self._spec.pretraining, 0)
        if self.beside_env and made < due / 2:
            _log.warning(
                f"the env outran the learner, which by step {ticks:,} had made {made:,} of {due:,.0f} "
                "updates; to let the env wait for them, set `own_process: false`, "
                "and start anew or resume with more steps"
            )
        elif made > 0 and self._spec.critic_weight and not self._state["optimizer.critics.adam.steps"]:
            _log.warning("every reward was 0 or missing, so SAC's critics learned nothing")

    def get_state(self) -> State:
        return self._state | join_states(**{_BEST: self._best.get_state()})

    def save(self) -> None:
        self._files.write()

    def close(self) -> None:
        try:
            self._keep(self._collector.take_rest(), ask=True)
        finally:
            self._place.close()
            self.agent.policy.close()

    def _note(self, progress: Progress) -> Progress:
        """The losses of the pretraining are told with the first rollout's."""
        first = self._progress.losses if self._progress and not self._ticks else {}
        self._state, self._progress = self._state | progress.state, progress
        return replace(progress, losses=first | progress.losses)

    def _base_rows(self) -> np.ndarray:
        assert isinstance(self.agent.policy, CorrectedPolicy)
        return self._rows.of_actions(self.agent.policy.base_actions)

    def _keep(self, segments: list[Segment], ask: bool) -> list[Segment]:
        """Store them, and then the episodes whose labels were corrected meanwhile, which it returns."""
        self._files.add(segments)
        self._relabelling.note(segments)
        self._files.add(corrected := self._relabelling.take(ask))
        return corrected

    def _stored(self) -> Iterator[tuple[Segment, bool]]:
        """With what the operator corrected while no trainer ran."""
        for segment in self._files.read():
            self._relabelling.note([segment])
            yield segment, False
        for segment in self._keep([], ask=True):
            yield segment, False


def _check_demonstrations(episodes: list[RecordedEpisode], env: BatchedEnv, start: Checkpoint) -> None:
    if episodes and not any(to_imitate(episode).any() for episode in episodes):
        fault = "it has no success and no tick of a hand, so there is nothing to imitate"
        if env.hardware and not start.trained:
            with blamed_on("train", "data"):
                raise UsageError(f"{fault}, and an untrained policy would move real hardware")
        _log.warning(f"train.data: {fault}. If the env judges no episode, record with a `success` rule")
    if other := sum(has_other_rewards(episode, env.reward_source) for episode in episodes):
        _log.warning(
            f"train.data: {other} episodes were recorded under another reward than this run's, so their "
            "rewards are left out; record them with the same `reward`"
        )


def _require_connectors_fit(start: Checkpoint) -> None:
    pipelines, own = start.config.pipelines(), start.config.normalize_observations
    with blamed_on("connectors", "action"):
        ActionInverse(pipelines.action.pieces)
    learning = [p for p in pipelines.observation.pieces if isinstance(p, Normalize) or not is_built_in(p)]
    if not start.trained and sum(bool(piece.get_state()) for piece in learning) > own:
        with blamed_on("connectors", "observation"):
            raise UsageError(
                "under SAC a connector can't learn statistics, since old rows would no longer fit them; "
                "leave it out, as SAC scales the network's inputs itself"
            )


def _describe_exploration(start: Checkpoint, env: BatchedEnv) -> str:
    text = describe_noise(start, env.signature, "train.exploration")
    text = f"{text}. It is never above {MOST_DEVIATIONS:g} deviations"
    if base := start.config.base:
        limit = describe_sizes(start, np.array(base.limit), env.signature, order=1)
        text += f". With it, the correction (train.max_correction) can reach {limit}"
    return text
