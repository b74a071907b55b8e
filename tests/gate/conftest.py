from tests.gate.calls import gate_fixture  # noqa: F401
