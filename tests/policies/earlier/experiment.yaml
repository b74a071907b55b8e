# Release 0.1.0 ran this file, and wrote the checkpoints beside it. returns.json has its evaluations.
# A new run would wire each of these policies in another way.
name: earlier
shared:
  env: {target: "tests.policies.earlier.task:Task"}
  train: {steps: 40, rollout_steps: 20, batch_size: 20, epochs: 2, learning_rate: 0.01, normalize_observations: true}
  evaluate: {episodes: 1}
runs:
  planes:
    env: {kwargs: {kind: planes}}
    policy: {type: mlp, hidden: [2]}
    connectors: {observation: [{type: frame_stack, frames: 2}], action: [{type: clip}]}
  both:
    env: {kwargs: {kind: both}}
    policy: {type: mlp, hidden: [2]}
    connectors: {observation: [{type: resize, height: 5, width: 5}, {type: flatten}]}
  groups:
    env: {kwargs: {kind: groups}}
    policy: {type: mlp, hidden: [2]}
  vector:
    env: {kwargs: {kind: vector}}
    policy: {type: torch, target: "tests.policies.earlier.task:Linear", weights: actor.safetensors}
