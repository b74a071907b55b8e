"""The drivers that a robot file can name: `sim-arm` and `lerobot`."""
