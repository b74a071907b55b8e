"""Train, evaluate, time and gate robot-learning policies."""

from rollwright.lazy import TYPE_CHECKING, on_first_use

__version__ = "0.2.0"
__all__ = ["RollwrightError", "UsageError", "load_policy", "load_results", "run"]

if TYPE_CHECKING:
    from rollwright.api.results import load_results
    from rollwright.api.running import run
    from rollwright.errors import RollwrightError, UsageError
    from rollwright.policies.loaded import load_policy
else:
    __getattr__ = on_first_use(
        __name__,
        RollwrightError="errors",
        UsageError="errors",
        load_policy="policies.loaded",
        load_results="api.results",
        run="api.running",
    )

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__} - {"TYPE_CHECKING", "on_first_use"})
