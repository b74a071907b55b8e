# PPO on a weak flow policy: Meta-World's pick-place, with a reward at success only. From the repository's root:
#     PYTHONPATH=. python -m rollwright run benchmarks/flow_ppo.yaml --resume
# Each run stores its result as it ends, and the gates are the targets. Tune only on seeds from 100 up.
# The settings matter: PPO's defaults brought no clear gain in 90,000 ticks, and on Meta-World's raw observation,
# without the puck's offset from the hand, no run of up to 165,000 ticks passed 65%.
name: flow-ppo
shared:
  env: {target: "benchmarks.tasks.pick_place:PickPlace", chunk: 4}
  seeds: [1, 2, 3]
runs:
  demos:
    env: {chunk: null}
    seeds: [1000]         # so that no episode of an evaluation was demonstrated
    policy: {type: callable, target: "benchmarks.tasks.metaworld:Expert", kwargs: {task: pick-place}}
    evaluate: {episodes: 20}
    record: {episodes: all}
  start:                  # imitation that is stopped early
    policy: {type: flow, width: 128, blocks: 2}
    connectors: {observation: [{target: "benchmarks.tasks.pick_place:Relative"}]}
    train: {algorithm: imitation, data: [{run: demos}], updates: 60, validation: 0.1}
    evaluate: {episodes: 100}
    gate: {upper_thresholds: {success_rate: 0.49}}
  train_sde: &ppo
    env: {num_envs: 32, max_episode_steps: 80}   # a success takes about 55 ticks
    policy: {type: checkpoint, run: start}
    train: &train
      steps: 300_000
      rollout_steps: 10
      batch_size: 160
      epochs: 3
      clip_range: 0.5
      gamma: 0.97
      gae_lambda: 0.8
      learning_rate: 2e-3
      actor_learning_rate: 4e-4
      max_grad_norm: null
      anneal: true
      flow: {sampler: flow_sde}
  flow_sde: &judged       # with the task's own limit of 200 ticks, as `start` has
    policy: {type: checkpoint, run: train_sde}
    evaluate: {episodes: 100}
    gate: {lower_thresholds: {success_rate: 0.85}}
  train_cps:
    <<: *ppo
    train: {<<: *train, flow: {sampler: flow_cps}}
  flow_cps:
    <<: *judged
    policy: {type: checkpoint, run: train_cps}
