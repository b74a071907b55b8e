"""TF32, which torch sets for a whole process."""

from __future__ import annotations

from contextlib import ExitStack

from rollwright.imports import require

_undo = ExitStack()


def allow_tf32(allowed: bool) -> None:
    """Let matrix products on a GPU use TF32. False gives torch back the setting that it had before."""
    _undo.close()  # an earlier run of this process may have allowed it
    if allowed:
        matmul = require("torch", "train").backends.cuda.matmul
        # From 2.9 torch has a newer setting, and refuses to read the older one once that was used.
        name, value = (
            ("fp32_precision", "tf32") if hasattr(matmul, "fp32_precision") else ("allow_tf32", True)
        )
        _undo.callback(setattr, matmul, name, getattr(matmul, name))
        setattr(matmul, name, value)
