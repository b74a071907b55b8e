# For the first release. One env, so that a tick's number says how far a run has come.
name: first
shared:
  seeds: [1, 2]
  env: {target: "plane:Plane"}
  train: {steps: 240, rollout_steps: 20, batch_size: 20, epochs: 2, learning_rate: 1e-3, gamma: 0.9, anneal: true,
          normalize_rewards: true, checkpoint_interval_s: 0}
  evaluate: {episodes: 12}
  gate: {lower_thresholds: {reward: {value: -50, confidence: 0.9}}}
runs:
  vector:
    policy: {type: mlp, hidden: [8]}
    train: {normalize_observations: true}
    connectors:
      observation: [{type: select, keys: [position]}, {type: normalize}, {type: frame_stack, frames: 2}]
      action: [{type: smooth}, {type: rescale}]
  camera:
    env: {kwargs: {camera: true}, chunk: 2}
    policy: {type: mlp, hidden: [8]}
  own:
    policy: {type: torch, target: "network:Network"}
    train: {normalize_observations: true}
    connectors: {observation: [{type: flatten}]}
