"""`policy: {type: sb3}`."""
