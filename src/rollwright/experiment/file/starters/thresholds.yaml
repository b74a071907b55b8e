# Bounds for the logs that your trainer already writes: TensorBoard, CSV or JSON lines.
#
#   rollwright gate logs --config thresholds.yaml      # exits 1 if a bound is missed
#   rollwright gate logs --suggest                     # prints bounds that good runs would meet
#
# In CI, add `--strict --max-age 1d --junit junit.xml`, so that warnings and old logs fail too.
ci:                              # a mode; with several, choose one with --mode
  ".*":                          # every task that has no key of its own
    lower_thresholds:
      reward: 100                # the mean of the curve's 8 best points
    upper_thresholds:
      duration: 3600             # seconds

  # A task's key is the name of its folder, as in logs/rsl_rl/ant.
  # ant:
  #   max_iterations: 1000       # warn of a run that stopped sooner
  #   lower_thresholds:
  #     reward:last20: 90        # the mean of the last 20 points
  #     episode_length: 900
  #   upper_thresholds:
  #     Loss/value: 5            # any tag, at its last point
