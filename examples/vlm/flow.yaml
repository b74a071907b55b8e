# Clone a few demonstrations with a flow policy, and improve it by PPO on the served arm, with a progress
# reward and a planner. First: rollwright serve examples/vlm/robot.yaml
name: flow
shared:
  env:
    remote: 127.0.0.1:50051
    kwargs: {episode_duration_s: 1.0, episode_cooldown_s: 0.01}
  task: move the red tip to the green ball
runs:
  demos:
    seeds: [1000]         # other episodes than those that judge the policy
    policy: {type: callable, target: "scripted:Reach"}
    evaluate: {episodes: 5}
    record: {episodes: all}
  imitate:
    env: {chunk: 5}
    policy: {type: flow, width: 64}
    connectors:
      observation: [{type: select, keys: [position, to_target]}]
      action: [{type: delta_to_absolute, position: position, scale: 0.1}]
    train: {algorithm: imitation, data: [{run: demos}], updates: 300}
  improve:
    env: {chunk: 5}
    policy: {type: checkpoint, run: imitate}
    # The small model runs on a CPU, but can't judge this task, so a function of the pixels scores it.
    # With a GPU, leave out `scorer` and `model`, and Qwen3-VL does both jobs.
    reward: {type: progress, camera: image, scorer: "pixels:score"}
    planner: {model: HuggingFaceTB/SmolVLM-256M-Instruct}
    train: {steps: 600, rollout_steps: 24, batch_size: 24, gamma: 0.6, reference_kl_coef: 0.01}
  # With no `reward` key this gets the simulator's own: minus the true distance, at each tick.
  judge:
    env: {chunk: 5}
    policy: {type: checkpoint, run: improve}
    evaluate: {episodes: 20}
