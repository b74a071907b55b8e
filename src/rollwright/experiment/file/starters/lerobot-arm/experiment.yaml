# Show a task with the leader, and train a policy to do the same. Serve robot.yaml first.
# No physical arm has been run with Rollwright, so stay by the stop.
# At the console, Enter approves, k ends an episode as a success, f as a failure, and s stops the arm.
name: lerobot-arm                # results go to results/lerobot-arm; --resume goes on after Ctrl+C

shared:
  env:
    remote: 127.0.0.1:50051
    kwargs: {episode_duration_s: 60, episode_cooldown_s: 10}
  task: put the cube in the bowl

runs:
  demos:                         # hold the leader in the arm's pose before you approve each start
    policy: {type: operator}
    evaluate: {episodes: 50}     # tries
    record: {episodes: successful}       # as a LeRobot dataset
    seeds: [1000]

  imitate:                       # then the policy drives: o takes over, and p hands back
    env: {chunk: 8}              # ticks in one action
    policy: {type: flow}
    train: {algorithm: imitation, data: [{run: demos}]}
    evaluate: {episodes: 20}     # one that needed your hand counts as a failure
    record: {episodes: all}
    gate:
      lower_thresholds: {success_rate: 0.5}
