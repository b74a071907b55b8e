"""The operator's verdict on each episode: giving it, asking for it, and correcting it. Nothing here moves."""

from __future__ import annotations

from rollwright.robot.safety.episode import EpisodeProgress, Stage
from rollwright.robot.safety.messages import Label, Log, Mark, Report, SafetyRules
from rollwright.robot.safety.questions import Questions
from rollwright.robot.safety.states import Event

REVIEW_S = 10.0  # to correct a run's last label, which no next episode leaves time for
MAX_NOTE = 2000  # characters of an episode's notes together, and of a void's reason
MAX_CORRECTIONS = 256  # kept for clients that have yet to ask
_PLAYED_OUT = ("", "success", "failure", "time_limit", "judged", "void")
_DROPPED = ("reset", "closed", "interrupted", "disconnected")  # its client keeps nothing of such an episode


class Labels:
    def __init__(self, rules: SafetyRules, questions: Questions, note: Log) -> None:
        self.running: Label | None = None
        self.last: Label | None = None
        """Of the latest episode that has ended, whichever client played it."""
        self.corrected: dict[str, Label] = {}
        """By key: the labels that changed after their episode's end. Replaced, never changed."""
        self.revision = 0
        """Rises with each such change."""
        self.writers: set[str] = set()
        """The consoles at which a correction or a note is being written."""
        self._rules, self._questions, self._note = rules, questions, note
        self._before_last: Label | None = None  # an episode may end while the one before is being corrected
        self._in_use = rules.needs_labels
        self._review_until = 0.0
        self._in_review = self._filed = 0  # the last episodes of a run that is ending, and of one that has

    def begin(self, episode: EpisodeProgress, logged_as: int, key: str) -> None:
        self.running = Label(episode.number, logged_as, episode.name, key)
        if key in self.corrected:  # a new run in an old one's folder
            self.corrected = {old: label for old, label in self.corrected.items() if old != key}
            self.revision += 1

    def mark(self, number: int, mark: Mark, episode: EpisodeProgress | None) -> tuple[str, Event] | None:
        """Returns the reason and the event with which the running episode is to end, if it is."""
        known = (self.running, self.last, self._before_last)
        old = next((label for label in known if label and label.episode == number), None)
        unplayed = old is self.running and not (episode and episode.stage is Stage.STARTED)
        if (why := self._refusal(old, mark, unplayed)) or old is None:
            self._note("warning", message=f"not labelled: {why}")
            return None
        new, self._in_use = self._marked(old, mark), True
        self._log(old, new, mark)
        if old is self.running:
            self.running = new
            if new.void:
                return "void", Event.VOID
            return None if new.success is None else ("success" if new.success else "failure", Event.LABEL)
        self.last, self._before_last = (new, self._before_last) if old is self.last else (self.last, new)
        if new.key:
            self.corrected = dict([*self.corrected.items(), (new.key, new)][-MAX_CORRECTIONS:])
            self.revision += 1
        if new.episode <= self._filed:
            self._note(
                "warning", message=f"the run of episode {new.name} is over: only the audit log has this"
            )
        answered = new is self.last and self._asking == "label" and not self._lacks_answer(new)
        if answered or (new.void and self._asking == "review"):  # after a void, the run goes on
            self._questions.prompt = None
        return None

    def close(self, report: Report) -> None:
        """The running episode has ended. Asks what its label lacks."""
        label, self.running = self.running, None
        if label is None or report.end_reason in _DROPPED:
            return
        cut_short, rubric = report.end_reason not in _PLAYED_OUT, self._rules.rubric
        label = label._replace(outcome=False if cut_short else report.success, cut_short=cut_short)
        if (
            rubric
            and label.success is None
            and (cut_short or (label.outcome and not self._rules.ask_success))
        ):
            label = label._replace(stages=0 if cut_short else len(rubric))
        self._before_last, self.last, report.label = self.last, label, label
        if self._lacks_answer(label):
            self._questions.put("label")
        report.label_pending = self._asking == "label" or label.void or label.success is not None

    def answer(self, yes: bool) -> None:
        """To the open question. Under a rubric, a failure leaves it open until the stage is known."""
        if self._asking == "review":
            self._questions.prompt = None
        elif self.last:
            self.mark(self.last.episode, Mark(success=yes), None)

    def write(self, console: str, writing: bool) -> None:
        self.writers = self.writers | {console} if writing else self.writers - {console}

    def review(self, now: float) -> None:
        """The client is about to end. Nobody who has never labelled is made to wait."""
        if self.last is None or self.running or self._questions.prompt:
            return
        self._in_review = self.last.episode
        if self._in_use:
            self._review_until = now + REVIEW_S
            self._questions.put("review")

    def settle(self, now: float) -> bool:
        """Let time pass for a client that waits for the last label. Whether it may now have it."""
        if self.writers:
            self._review_until = now + REVIEW_S
        elif self._asking == "review" and now >= self._review_until:
            self._questions.prompt = None
        if self.writers or self._asking in ("label", "review"):
            return False
        if self.last and self.last.episode == self._in_review and not self.last.void:
            self._filed = self._in_review
        return True

    @property
    def _asking(self) -> str | None:
        return self._questions.prompt.kind if self._questions.prompt else None

    def _lacks_answer(self, label: Label) -> bool:
        if label.void or label.cut_short:
            return False
        return (
            label.stages is None if self._rules.rubric else self._rules.ask_success and label.success is None
        )

    def _refusal(self, label: Label | None, mark: Mark, unplayed: bool) -> str | None:
        if label is None:
            return "only the running episode and the last one can be"
        if mark.stages is not None and not (
            self._rules.rubric and 0 <= mark.stages <= len(self._rules.rubric)
        ):
            return f"the rubric has no stage {mark.stages}"
        if mark.reason is not None and not (label.void or mark.void):
            return f"episode {label.name} is not void"
        if mark.success is None and mark.stages is None:
            return None
        if label.void:
            return f"episode {label.name} is void for good, and is played again"
        if unplayed:
            return f"episode {label.name} has not begun to move"
        if label.cut_short and self._marked(label, mark).success:
            return f"episode {label.name} was cut short, so it stays a failure unless you void it"
        return None

    def _marked(self, label: Label, mark: Mark) -> Label:
        stages = len(self._rules.rubric)
        if mark.stages is not None:
            label = label._replace(success=mark.stages == stages, stages=mark.stages)
        elif mark.success is not None:
            short = None if label.stages == stages else label.stages
            label = label._replace(success=mark.success, stages=stages if stages and mark.success else short)
        return label._replace(
            void=label.void or mark.void,
            reason=(label.reason if mark.reason is None else mark.reason.strip())[:MAX_NOTE],
            note="; ".join(filter(None, [label.note, (mark.note or "").strip()]))[:MAX_NOTE],
        )

    def _log(self, old: Label, new: Label, mark: Mark) -> None:
        which = {"episode": new.logged_as, "name": new.name}
        if new.void and (not old.void or new.reason != old.reason):
            self._note("void", **which, reason=new.reason)
        if new.void and not (old.void or new.key):
            self._note("warning", message="the client is a script or too old, so it may count this void")
        if mark.success is not None or mark.stages is not None:
            is_first = old is self.running or (old is self.last and self._asking == "label")
            was = {} if is_first else {"was": old.outcome if old.success is None else old.success}
            credit = partial_credit(new, self._rules.rubric)
            self._note("label" if is_first else "correction", **which, success=new.success, **credit, **was)
        if new.note != old.note:
            self._note("note", **which, note=new.note)


def partial_credit(label: Label, rubric: tuple[str, ...]) -> dict[str, float | str | None]:
    """The `score`, and the last `stage` that was reached; nothing where they are not known."""
    if label.stages is None:
        return {}
    return {"score": label.stages / len(rubric), "stage": rubric[label.stages - 1] if label.stages else None}
