"""Simulators whose data stays on a device, such as Isaac Lab and mjlab."""
