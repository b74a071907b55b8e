# Seed 1 of each training completed, and seed 2 was killed.
name: stored
shared:
  seeds: [1, 2]
  env: {target: "plane:Plane"}
  evaluate: {episodes: 4}
  gate: {lower_thresholds: {reward: -50}}
runs:
  demos:
    seeds: [100]
    env: {kwargs: {camera: true}, teleop: {target: "plane:Hand"}}
    policy: {type: operator}
    record: {episodes: successful}
  failures:
    seeds: [200]
    env: {kwargs: {camera: true}}
    policy: {type: callable, target: "plane:still"}
    record: {episodes: failed}
  ppo:
    env: {info_keys: [is_success], wrappers: [{target: "gymnasium.wrappers:TimeLimit", kwargs: {max_episode_steps: 10}}]}
    policy: {type: mlp, hidden: [8]}
    train: {steps: 120, rollout_steps: 20, batch_size: 20, epochs: 2, final_learning_rate: 1e-4,
            normalize_observations: true, normalize_rewards: true, checkpoint_interval_s: 0}
    evaluate: {every: 40, periodic_episodes: 2, checkpoint: best, env: {max_episode_steps: 10}}
    success: {when: any}
  recurrent:
    policy: {memory: lstm, memory_size: 4, hidden: [8]}
    train: {steps: 120, rollout_steps: 20, batch_size: 20, sequence_length: 5, epochs: 2, checkpoint_interval_s: 0}
  flow:
    env: {chunk: 2}
    policy: {type: flow, width: 8, blocks: 1}
    train: {algorithm: imitation, data: [{run: demos}], updates: 200, batch_size: 16, checkpoint_interval_s: 0}
  sac:
    policy: {type: mlp, hidden: [8]}
    train: &sac {algorithm: sac, steps: 80, data: [{run: demos}], pretrain_updates: 20, rollout_steps: 10,
                 batch_size: 16, critic_width: 8, checkpoint_interval_s: 0}
  correction:
    seeds: [1]  # its network is large
    env: {chunk: 2}
    policy: {type: checkpoint, path: output/runs/flow/seed-1}
    train: *sac
