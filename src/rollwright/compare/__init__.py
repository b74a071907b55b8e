"""Whether a candidate is better, worse or slower than a baseline, and where."""
