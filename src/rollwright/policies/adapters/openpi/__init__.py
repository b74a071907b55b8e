"""`policy: {type: openpi}`."""
