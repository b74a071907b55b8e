fast:
  ".*":
    lower_thresholds: {reward: -10}
    upper_thresholds: {duration: 600}
