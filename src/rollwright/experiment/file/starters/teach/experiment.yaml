# Teach the simulated arm to put the cube in the bowl. Serve robot.yaml or robot-by-hand.yaml first.
# It needs the extras sim, web, data, train, fast and report.
name: teach

shared:
  env: {remote: 127.0.0.1:50051, chunk: 4}
  task: put the cube in the bowl

runs:
  demos:                         # the operator shows the task
    env: {chunk: null}
    policy: {type: operator}
    evaluate: {episodes: 5}
    record: {episodes: successful}
    seeds: [1000]                # other scenes than the policies get

  imitate:                       # five demonstrations are too few on purpose: they leave much to improve
    policy: {type: flow}
    train: {algorithm: imitation, data: [{run: demos}], updates: 1500}

  improve:                       # the policy tries, and the operator takes over when it goes wrong
    policy: {type: checkpoint, run: imitate}
    train: {algorithm: sac, data: [{run: demos}], steps: 6000, own_process: false}

  before:
    policy: {type: checkpoint, run: imitate}
    evaluate: {episodes: 30}

  after:
    policy: {type: checkpoint, run: improve}
    evaluate: {episodes: 30}     # an episode that needed the operator counts as a failure
    gate:
      lower_thresholds: {success_rate: {value: 0.5, confidence: 0.95}}

trials: {runs: [before, after], blind: true, stop_early: false}
