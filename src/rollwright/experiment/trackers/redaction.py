"""Keeping an experiment's secrets from its trackers. In doubt, a value is hidden."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

HIDDEN = "(hidden)"
_SECRET_WORD = re.compile(
    r"\w*(token|secrets?|passw(or)?ds?|passphrase|apikeys?|credentials?)|key|pass|pwd|pin|auth|authorization"
    r"|bearer|cookies?|creds|headers?|signature|sig|private|licen[cs]e|dsn|webhook|jwt"
)
_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SHAPES = re.compile(
    r"(?<=://)[^/\s]+(?=@)"  # a URL's user and password
    r"|(?<=\?)[\w.%-]+=\S*"  # its query
    r"|(?<=[Bb]earer )\S+|-----BEGIN[\s\S]*"
    r"|\b(?:sk-|hf_|gh[pousr]_|github_pat_|xox[a-z]-|AKIA|AIza|eyJ)[\w.-]{12,}"
    r"|\b(?=[A-Za-z]{0,99}\d)[A-Za-z\d]{24,}"  # no word is so long and has a digit
)
_ASSIGNMENT = re.compile(
    r"""(?<![\w-])(--[\w-]{1,60} |[\w-]{1,60}=)("[^"]*"|'[^']*'|[^\s,;&=]+(?:=+(?!\w))?)"""
)
_LEAST_CHARACTERS = 6  # a shorter secret is hidden under its own key only, or it would blot out other words


class Redactor:
    """Knows the secrets in `specs` and in the `environment`, so that it finds them in any text too."""

    def __init__(
        self, specs: Iterable[Mapping[str, Any]], hide: Iterable[str], environment: Mapping[str, str]
    ) -> None:
        self._hidden = {path.rpartition(".")[2] for path in hide}
        known = {text for spec in specs for text in self._secrets(spec, False)}
        known |= {value for name, value in environment.items() if name != "PWD" and self._is_secret(name)}
        long = sorted((text for text in known if len(text) >= _LEAST_CHARACTERS), key=len, reverse=True)
        self._known = re.compile("|".join(map(re.escape, long)) or "(?!)")

    def value(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {
                self.text(key): HIDDEN if self._is_secret(key) and item is not None else self.value(item)
                for key, item in value.items()
            }
        if isinstance(value, list):
            return [HIDDEN if secret else self.value(item) for item, secret in self._items(value)]
        return self.text(value) if isinstance(value, str) else value

    def text(self, text: str) -> str:
        text = _SHAPES.sub(HIDDEN, self._known.sub(HIDDEN, text))
        return _ASSIGNMENT.sub(
            lambda found: found[1] + HIDDEN if self._is_secret(found[1]) else found[0], text
        )

    def _is_secret(self, key: str) -> bool:
        """By any word of it: `apiKey` is, and `max_tokens` is not. In a run's name, keys follow a dash."""
        if key in self._hidden or any(f"-{key}".endswith(f"-{name}=") for name in self._hidden):
            return True
        return any(_SECRET_WORD.fullmatch(word.lower()) for word in _WORDS.findall(key[:200]))

    def _items(self, items: list[Any]) -> Iterator[tuple[Any, bool]]:
        """Each with whether it is the value of a flag such as `--password`."""
        for before, item in zip([None, *items], items, strict=False):
            is_flag = isinstance(before, str) and before.startswith("-") and "=" not in before
            yield item, is_flag and self._is_secret(str(before).lstrip("-"))

    def _secrets(self, value: Any, is_secret: bool) -> Iterator[str]:
        if isinstance(value, Mapping):
            for key, item in value.items():
                # `reward_key: reward` is hidden in its own place, and must not hide every other `reward`.
                is_a_name = key.endswith("_key") and re.fullmatch(r"[a-z_./]+", str(item))
                yield from self._secrets(item, is_secret or (self._is_secret(key) and not is_a_name))
        elif isinstance(value, list):
            for item, follows_flag in self._items(value):
                yield from self._secrets(item, is_secret or follows_flag)
        elif is_secret and value is not None:
            yield str(value)
