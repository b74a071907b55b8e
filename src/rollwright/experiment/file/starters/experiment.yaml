# An experiment: try it with `rollwright check` and `rollwright run`, followed by this file's name.
name: starter                  # results go to results/starter

shared:                        # merged under every run; a run's own values win
  env:
    id: CartPole-v1            # a Gymnasium id; or target: "my_code:make_env"; or remote: HOST:PORT
    num_envs: 8
  evaluate:
    episodes: 50

runs:
  random:                      # a baseline that needs nothing but the core install
    policy: {type: random}     # or your own: {type: callable, target: "my_code:act"}
    seeds: [1, 2]              # one run for each seed
    timeout_s: 300
    gate:                      # the command exits 1 if a bound is missed
      lower_thresholds: {reward: 10}
      upper_thresholds: {duration: 120}

  # To train, remove the "# " from the lines below.
  # ppo:
  #   seeds: [1, 2, 3]
  #   train: {steps: 100_000, rollout_steps: 32, batch_size: 256, epochs: 20, gamma: 0.98,
  #           gae_lambda: 0.8, learning_rate: 1e-3, anneal: true, entropy_coef: 0.0}
  #   gate:
  #     lower_thresholds: {reward: 475}
