"""Flow policies. Noise is at t = 1 and the action at t = 0; a network gives the velocity in between."""
