"""What more steps do to a schedule that follows the share of the steps that is left."""

from __future__ import annotations

from rollwright.learn.algorithms import TrainSpec
from rollwright.learn.imitation.spec import ImitationSpec
from rollwright.learn.ppo.spec import PpoSpec


def describe_annealing(before: TrainSpec, now: TrainSpec, done: int) -> str:
    """For a training that has made `done` steps under `before`."""
    was, resumes, ends = _settings(before, done), _settings(now, done), _settings(now, now.steps)
    jumps = [
        f"the {name} goes from {was[name]:.3g} to {resumes[name]:.3g}, and ends at {ends[name]:.3g}"
        for name in was
        if was[name] != resumes[name]
    ]
    if not jumps:
        return "nothing is annealed"
    return f"{'; '.join(jumps)}. So it will differ from a run that had {now.steps:,} steps from the start"


def _settings(spec: TrainSpec, done: int) -> dict[str, float]:
    done = min(done, spec.steps)
    if isinstance(spec, PpoSpec):
        remaining = 1 - done / spec.steps
        rate = spec.learning_rate * spec.rate_share(remaining)
        return {"learning rate": rate, "clip range": spec.clip_at(remaining)}
    return {"learning rate": spec.rate_at(done)} if isinstance(spec, ImitationSpec) else {}
