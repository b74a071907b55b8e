"""The consoles from which an operator watches, approves and stops."""
