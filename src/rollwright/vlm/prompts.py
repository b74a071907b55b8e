"""What the model is asked."""

from __future__ import annotations

import re

ANSWER = " True"

# TOPReward's form: a claim that the task is done, then a request to judge it, left open before the answer.
# The words are not the paper's, so scores may differ from those that it reports.
CLAIM = (
    "The frames above show a robot that completes this task: {task}\n"
    "Judge whether that statement is True or False. The answer is:"
)
PLAN = (
    "This is what a robot's camera sees now. The robot's goal is: {task}\n"
    "Name the one small, concrete manipulation step that it should take next. "
    "Answer with a single short command and nothing else."
)
OFFER_NEW_TASK = "\nIf the goal is already reached, answer NEW TASK: followed by another goal for this scene."

_MARKUP = re.compile(r"<(?=[^\s<>]+>)")


def fill(template: str, task: str) -> str:
    """Put the task in. A space breaks up the likes of `<image>`, which a tokenizer would obey."""
    return template.replace("{task}", _MARKUP.sub("< ", task))
