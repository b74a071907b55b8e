"""A progress reward and a subtask planner from a vision-language model, as wrappers of an env."""
