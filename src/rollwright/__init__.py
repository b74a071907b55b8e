"""Train, evaluate, time and gate robot-learning policies."""

__version__ = "0.1.0"
__all__ = ["load_policy"]

TYPE_CHECKING = False  # not typing's: importing that module would slow every `import rollwright.timing`
if TYPE_CHECKING:
    from rollwright.policies.saved import load_policy
else:

    def __getattr__(name: str) -> object:
        if name == "load_policy":
            from rollwright.policies.saved import load_policy

            return load_policy
        raise AttributeError(f"module 'rollwright' has no attribute {name!r}")
