"""Whether a name in a model and a leaf's path can mean the same thing."""

from __future__ import annotations

import re

# What exporters call a tensor that nobody named: its number means nothing.
_UNNAMED = re.compile(
    r"onnx::.*|(input_)?[i-zI-Z]|(serving_default_)?(input|inputs|arg|args|output|x)?[._]?[\d_]+"
)
_BLAND = re.compile(
    r"t|(ob|obs|observation|input|in|arg|data|tensor|vec|vector|flat|batch|feature|state|sensor|serving|default"
    r"|policy|actor|agent|robot|env|model|net|raw|current|cur|joint|proprio|proprioception|proprioceptive"
    r"|image|img|camera|cam|pixel|frame|picture|visual|vision|view|value"
    r"|action|act|output|out|mean|mu|logit|prob|score|deterministic|continuous|discrete"
    r"|identity|dense|linear|gemm|add|addmm|mul|div|tanh|sigmoid|softmax|argmax|clamp|clip|squeeze)s?"
)
_ALIASES = {
    **dict.fromkeys(("h", "c", "hx", "cx", "hidden", "recurrent", "rnn", "lstm", "gru"), "memory"),
    **dict.fromkeys(("command", "commands", "cmd", "target", "goals"), "goal"),
    **dict.fromkeys(("privileged", "priv"), "critic"),
    **dict.fromkeys(("color", "colour"), "rgb"),
    "qpos": "pos",
    "qvel": "vel",
}
_NO_OBSERVATION = {"memory", "goal", "critic"}  # a leaf with a bland name holds none of these
_CHANNELS = {"rgb", "depth", "segmentation"}


def telling_words(name: str) -> set[str]:
    """The words and numbers that set a name apart: `observation.images.leftWrist` has `left` and `wrist`."""
    name = name.removesuffix(":0")  # TensorFlow's
    words = (word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+|\d+", name))
    meanings = (_ALIASES.get(word, word) for word in words)
    return {word for word in meanings if not _BLAND.fullmatch(word)}


def contradict(name: str, path: str) -> bool:
    """Whether each says something that the other doesn't, as `wrist` and `side` do, or `cam_0` and `cam_1`.

    A name that only says less, as `image` or `wrist` beside `left_wrist`, contradicts nothing.
    """
    if not path:
        return False
    ours = set() if _UNNAMED.fullmatch(name.removesuffix(":0")) else telling_words(name)
    theirs = telling_words(path)
    if (ours - theirs) & _NO_OBSERVATION or "critic" in theirs - ours:
        return True
    # `depth` and `front` answer different questions, so each kind of word is compared with its own.
    pairs = zip(_by_kind(ours), _by_kind(theirs), strict=True)
    return any(_says_more(one, other) and _says_more(other, one) for one, other in pairs)


def _by_kind(words: set[str]) -> list[set[str]]:
    numbers = {word for word in words if word.isdecimal()}
    return [numbers, words & _CHANNELS, words - numbers - _CHANNELS]


def _says_more(words: set[str], others: set[str]) -> bool:
    return any(not any(_same(word, other) for other in others) for word in words)


def _same(word: str, other: str) -> bool:
    """`vel` is short for `velocity`."""
    short, long = sorted((word, other), key=len)
    return short == long or (len(short) > 2 and short.isalpha() and long.startswith(short))
