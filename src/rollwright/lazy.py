"""Public names whose modules load on first use."""

from __future__ import annotations

TYPE_CHECKING = False  # not typing's: importing that module would slow every `import rollwright.timing`
if TYPE_CHECKING:
    from collections.abc import Callable


def on_first_use(package: str, **modules: str) -> Callable[[str], object]:
    """A `__getattr__` for `package` that finds each name in its submodule, imported only then."""

    def find(name: str) -> object:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(__import__(f"{package}.{modules[name]}", fromlist=[name]), name)

    return find
