"""The base class of everything that users write in a file."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ModelWrapValidatorHandler, ValidationError, model_validator
from pydantic_core import InitErrorDetails, PydanticCustomError

from rollwright.errors import did_you_mean


class Schema(BaseModel):
    # Frozen. Refuses unknown keys, NaN, infinity, and `true` where a number belongs.
    # (No docstring: it would become the description of every subclass without one.)

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        protected_namespaces=(),
        defer_build=True,  # a command pays only for the models it uses
    )

    foreign_keys: ClassVar[Mapping[str, str]] = {}  # hints for keys that other libraries have

    @model_validator(mode="wrap")
    @classmethod
    def _check_as_written(cls, data: Any, handler: ModelWrapValidatorHandler[Self]) -> Self:
        if not isinstance(data, dict):
            return handler(data)
        try:
            model = handler(data)
        except ValidationError as error:
            raise _with_hints(error, cls) from None
        refuse_booleans_as_numbers(data, model)
        return model


def refuse_booleans_as_numbers(written: Any, parsed: Any) -> None:
    """Pydantic's lax mode reads `true` as 1, and its strict mode would refuse `1e6` as a count."""
    faults: list[InitErrorDetails] = [
        {"type": "float_type", "loc": keys, "input": value} for keys, value in _coerced(written, parsed, ())
    ]
    if faults:
        raise ValidationError.from_exception_data(type(parsed).__name__, faults)


def _coerced(written: Any, parsed: Any, keys: tuple) -> Iterator[tuple[tuple, bool]]:
    if isinstance(parsed, BaseModel):
        fields = type(parsed).model_fields
        parsed = {field.alias or name: getattr(parsed, name) for name, field in fields.items()}
    if isinstance(written, bool) and type(parsed) in (int, float):
        yield keys, written
    elif isinstance(written, dict) and isinstance(parsed, dict):
        for key, value in written.items():
            yield from _coerced(value, parsed.get(key), (*keys, key))
    elif isinstance(written, list | tuple) and isinstance(parsed, list | tuple):
        for index, pair in enumerate(zip(written, parsed, strict=False)):
            yield from _coerced(*pair, (*keys, index))


def _hint(key: str, known: list[str], foreign: Mapping[str, str]) -> str:
    """Another library's key is no misspelling: `n_steps` is nearest to `steps`, and means something else."""
    nearest = get_close_matches(key[:200], [*known, *foreign], n=1)
    if nearest and nearest[0] not in known and (key in foreign or did_you_mean(key, known)):
        return foreign[nearest[0]]
    return did_you_mean(key, known)


def _with_hints(error: ValidationError, model: type[Schema]) -> ValidationError:
    """Add to each unknown key what was probably meant; only the model itself knows its keys."""
    faults = error.errors()
    unknown = [str(f["loc"][0]) for f in faults if f["type"] == "extra_forbidden" and len(f["loc"]) == 1]
    if not unknown:
        return error
    known = [field.alias or name for name, field in model.model_fields.items()]
    hints = {key: _hint(key, known, model.foreign_keys) for key in unknown[:50]}
    rebuilt: list[InitErrorDetails] = []
    for fault in faults:
        kind, keys, message = fault["type"], fault["loc"], fault["msg"]
        if len(keys) == 1 and kind == "missing" and did_you_mean(str(keys[0]), known) in hints.values():
            continue  # it is there, misspelt
        if len(keys) == 1 and kind == "extra_forbidden":
            message = "unknown key" + (hints.get(str(keys[0])) or f"; expected one of: {', '.join(known)}")
        custom = PydanticCustomError(kind, message, fault.get("ctx"))
        rebuilt.append({"type": custom, "loc": keys, "input": fault["input"]})
    return ValidationError.from_exception_data(error.title, rebuilt)
