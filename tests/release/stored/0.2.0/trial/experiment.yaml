# The trial of seed 1 completed, and that of seed 2 was killed in its third block.
name: trial
shared:
  seeds: [1, 2]
  env: {target: "plane:Plane", kwargs: {camera: true}}
  reward: {type: classifier, path: success.safetensors, hold_s: 2}
  evaluate: {episodes: 30}
runs:
  homeward: {policy: {type: callable, target: "plane:homeward"}}
  still: {policy: {type: callable, target: "plane:still"}}
trials: {runs: [homeward, still]}
