"""Each run in a supervised process on this machine."""
