"""The loss of `numpy_model.py` and the likelihood of `distribution.py`, as kernels.

Each lane is a row of the minibatch, so a matrix here is (features, rows).
"""

from __future__ import annotations

import math

from rollwright.kernels.code import Code, Variable
from rollwright.kernels.functions import exp, log
from rollwright.kernels.program import Floats, Int, Ints, Kernel
from rollwright.learn.ppo.model import KL, LOSSES

POLICY, VALUE, ENTROPY, CLIPPED = (
    LOSSES.index(name) for name in ("Losses/Policy", "Losses/Value", "Policy/Entropy", "Policy/Clip Fraction")
)


@Kernel
def gaussian(
    code: Code,
    means: Floats,
    log_std: Floats,
    action: Floats,
    log_prob: Floats,
    losses: Floats,
    width: Int,
    rows: Int,
) -> None:
    """Add to `log_prob` and to the entropy. `action` is left in deviations from the mean."""
    for column in code.range(width):
        mean, z = means + column * rows, action + column * rows
        precision, constant = exp(-log_std[column]), log_std[column] + math.log(math.tau) / 2
        losses[ENTROPY] += constant + 0.5
        for span in code.spans(rows):
            z[span] = deviations = (z[span] - mean[span]) * precision
            log_prob[span] -= 0.5 * deviations.square() + constant


@Kernel
def gaussian_backward(
    code: Code,
    z: Floats,
    log_std: Floats,
    per_row: Floats,
    entropy_coef: Floats,
    of_means: Floats,
    of_log_std: Floats,
    width: Int,
    rows: Int,
) -> None:
    for column in code.range(width):
        precision, total = exp(-log_std[column]), code.zeros()
        for span in code.spans(rows):
            deviations = (z + column * rows)[span]
            (of_means + column * rows)[span] = deviations * precision * per_row[span]
            total.value += per_row[span] * (deviations.square() - 1)
        of_log_std[column] = total.value.sum() - entropy_coef[0]


@Kernel
def choice(
    code: Code,
    logits: Floats,
    chosen: Floats,
    log_prob: Floats,
    losses: Floats,
    entropy_coef: Floats,
    of_logits: Floats,
    width: Int,
    rows: Int,
) -> None:
    """Add one group's part to `log_prob` and to the entropy.

    `of_logits` gets the slopes of the entropy's bonus, and `logits` those of the log-probability.
    """
    entropies, bonus = code.zeros(), entropy_coef[0] / rows
    for span in code.spans(rows):
        largest, total, weighted = Variable(logits[span]), code.zeros(), code.zeros()
        for index in code.range(width):
            largest.value = (logits + index * rows)[span].at_least(largest.value)
        for index in code.range(width):
            logit = (logits + index * rows)[span] - largest.value
            (of_logits + index * rows)[span] = weight = exp(logit)
            total.value += weight
            weighted.value += weight * logit
        log_total, share, picked = log(total.value), 1 / total.value, Variable(log_prob[span])
        entropy = log_total - weighted.value * share
        entropies.value += span.only(entropy)
        for index in code.range(width):
            own, of_own, is_chosen = (
                logits + index * rows,
                of_logits + index * rows,
                chosen[span].equals(index),
            )
            p, log_p = of_own[span] * share, own[span] - largest.value - log_total
            picked.value += code.where(is_chosen, log_p, 0)
            own[span], of_own[span] = code.where(is_chosen, 1 - p, -p), bonus * p * (log_p + entropy)
        log_prob[span] = picked.value
    losses[ENTROPY] += entropies.value.sum() / rows


@Kernel
def choices_backward(
    code: Code, of_log_prob: Floats, per_row: Floats, of_logits: Floats, width: Int, rows: Int
) -> None:
    for index in code.range(width):
        for span in code.spans(rows):
            (of_logits + index * rows)[span] += (of_log_prob + index * rows)[span] * per_row[span]


@Kernel
def surrogate(
    code: Code,
    log_prob: Floats,
    old_log_prob: Floats,
    advantages: Floats,
    clip_range: Floats,
    per_row: Floats,
    losses: Floats,
    rows: Int,
) -> None:
    """`per_row` gets the slopes by `log_prob`."""
    mean = code.sum(rows, advantages.__getitem__) / rows
    variance = code.sum(rows, lambda span: (advantages[span] - mean).square()) / (rows - 1).at_least(1)
    scale, totals = 1 / (variance.sqrt() + 1e-8), {index: code.zeros() for index in (POLICY, KL, CLIPPED)}
    for span in code.spans(rows):
        advantage, log_ratio = (advantages[span] - mean) * scale, log_prob[span] - old_log_prob[span]
        ratio = exp(log_ratio)
        bounded = ratio.at_least(1 - clip_range[0]).at_most(1 + clip_range[0])
        gain = ratio * advantage
        least = gain.at_most(bounded * advantage)
        per_row[span] = code.where(least < gain, 0, gain) * (-1 / code.typed(rows, "float"))
        clipped = code.where(bounded.equals(ratio), 0, code.typed(1, "float"))
        for index, term in ((POLICY, -least), (KL, ratio - 1 - log_ratio), (CLIPPED, clipped)):
            totals[index].value += span.only(term)
    for index, total in totals.items():
        losses[index] = total.value.sum() / rows


@Kernel
def pull(code: Code, log_prob: Floats, reference: Floats, coef: Floats, per_row: Floats, rows: Int) -> None:
    for span in code.spans(rows):
        per_row[span] += (log_prob[span] - reference[span]) * (coef[0] / rows)


@Kernel
def squared_error(
    code: Code, values: Floats, returns: Floats, coef: Floats, of_values: Floats, losses: Floats, rows: Int
) -> None:
    total, factor = code.zeros(), 2 * coef[0] / rows
    for span in code.spans(rows):
        error = values[span] - returns[span]
        of_values[span] = error * factor
        total.value += error.square()
    losses[VALUE] = total.value.sum() / rows


@Kernel
def conclude(
    code: Code,
    losses: Floats,
    history: Floats,
    done: Ints,
    position: Ints,
    max_kl: Floats,
    squares: Floats,
    max_grad_norm: Floats,
    scale: Floats,
    steps: Ints,
    parts: Int,
    rows: Int,
) -> None:
    """Move a minibatch's losses to the history. Stop past `max_kl`, or else prepare Adam's step."""
    kl = losses[KL]
    for index in range(len(LOSSES)):
        history[done[0] * len(LOSSES) + index], losses[index] = losses[index], 0
    done[0] += 1
    position[0] += rows
    code.stop_if(kl > max_kl[0])
    share = max_grad_norm[0] / (code.sum(parts, squares.__getitem__).sqrt() + 1e-6)
    scale[0] = code.where(share < 1, share, 1)
    steps[0] += 1
