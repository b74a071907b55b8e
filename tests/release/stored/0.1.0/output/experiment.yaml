name: stored
shared:
  env: {target: "walk:Walk", kwargs: {stride: 0.2}, num_envs: 2}
  evaluate: {episodes: 8}
runs:
  ppo:
    seeds: [1, 2]
    policy: {type: mlp, hidden: [8, 8]}
    connectors:
      observation: [{type: select, keys: [position]}, {type: normalize}, {type: frame_stack, frames: 2}]
      action: [{type: smooth}, {type: rescale}]
      training: [{type: scale_reward, factor: 0.5}]
    train: {steps: 2048, rollout_steps: 64, epochs: 4, learning_rate: 1e-2, gamma: 0.9,
            normalize_observations: true, normalize_rewards: true}
    gate:
      lower_thresholds: {reward: -10}
  replay:
    seeds: [1]
    policy: {type: checkpoint, run: ppo}
  scripted:
    policy: {type: callable, target: "walk:homeward"}
    gate:
      lower_thresholds: {success_rate: {value: 0.5, confidence: 0.9}}
