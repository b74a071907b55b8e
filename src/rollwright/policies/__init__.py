"""The policy interface, the built-in network, saved policies and adapters."""
