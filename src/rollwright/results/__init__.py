"""The output folder: write it, read it, merge it.

This is format 1, which every later release must open. docs/reference/output-folder.md draws the main files.

Each .json file is strict JSON and appears whole or not at all. All but kpi.json have a
`format_version`. What was not measured is null. An older folder may lack a field.

DIR holds:

- experiment.yaml: the file as it was run, with overrides. earlier/ has each one that a resume changed.
- plan.json: the experiment's `name`, any `trials`, and `runs`. These map a name to its `seeds`, its `spec`
  with the defaults filled in, its `spec_digest`, and any `sweep` with that one's `name` and `values`.
- kpi.json, which `gate/kpi.py` describes, and junit.xml.
- timings.json: `runs`, a list of {name, seed, timers} of the completed runs, sorted; and `totals`, their
  timers pooled, so that a p99 is that of all the calls.
- scores.csv, with a suite: a row for each setting, metric and task, and one for each overall score.
- report.html; and trackers/, with each tracker's log and what it was sent.
- trials/seed-<n>/: the log and the result of the trial's process, verdict.json and turns.jsonl. The last has
  each episode as it began: its `block`, `turn`, `run` and Unix `time`, and `real` if no seed can replay it.

DIR/runs/<run>/seed-<n> holds:

- result.json and episodes.jsonl, described below; event files; and log.txt, with all that Python or C
  printed.
- timings.json: `timers`, which maps each path to `count`, `total_ms`, `self_ms`, `mean_ms`, `min_ms`,
  `max_ms`, `p10_ms`, `p50_ms`, `p90_ms`, `p99_ms` and a `histogram`. That one's `buckets` map k to the number
  of calls over `growth`^(k-1) and up to `growth`^k nanoseconds. `device` has the same for GPU time, where it
  was measured.
- checkpoint/: last.safetensors, best.safetensors, SAC's replay/, and chosen.json if the folder stands for its
  best.
- pretrained_model/: a fine-tuned SmolVLA, for LeRobot.
- videos/, dataset/ and vlm/, with the keys `video`, `record` and `reward.save`.
- trace.json, with --trace; after a resume, that of the last attempt.
- inputs.json: the `sha256` of each policy file and module of the user's that the run names.
- earlier/step-<n>/: its result, episodes and checkpoints before it got more steps.
- looks.json, once it got more episodes or seeds after a verdict: the earlier `seeds`, and the earlier
  `looks`, each with its `episodes` and whether it was `sequential`.
- resume.json: the clock and the timers of an unfinished evaluation.

result.json is also written while the run goes on, with the status `interrupted`: every second at first, and
every 15 in a long run.

- `name`, `seed`: which run this is. `started_at`: when, in UTC.
- `status`: `completed`, `failed`, `timed_out` or `interrupted`. A run that misses a bound is still
  `completed`.
- `error`, `log_tail`: unless it completed, the cause and the last 40 lines of log.txt.
- `warning`: set if the process hung or crashed after its work was stored.
- `warnings`: the first 20 different ones of each attempt.
- `retries`, `retried_errors`: how often it was tried again, and after what.
- `steps`: ticks of training, or imitation's updates; in a run that doesn't train, the ticks of its episodes.
- `episodes`: how many the evaluation played.
- `duration_s`: the whole run, over all resumes. `train_duration_s`: from the first training step to the last
  update.
- `metrics`: see below.
- `intervals`: [low, high] at 95%, of `reward` (Student's), `success_rate` (Wilson's) and any `score` (by
  betting). Returns of 0 and 1 get Wilson's, and equal returns none.
- `slots`: where envs may hold different tasks, each one's `slot`, `episodes` and three means.
- `copied_episodes`: the indices of those that only repeat another env's. No mean, interval or verdict counts
  them.
- `interruptions`: a robot's faults, stops, rejections and voids, each with its `cause`, `text` and `count`.
- `trained`, `on_hardware`: whether it has `train`, and whether it drove a real machine.
- `stopped_early`: whether `gate.stop_early` or a trial's verdict ended its evaluation.
- `training_stopped`: whether `on_stats` ended its training.
- `update_path`: what computed the last attempt's updates: `compiled`, `numpy` or `torch`.
- `workers`: the processes that stepped its envs, such as those that `workers: auto` chose.
- `correction`: where SAC learns a correction to a frozen policy, to what and within what limit, in words.
- `control_hz`: the rate at which a robot was meant to run.
- `pace_us`: the mean time of a fixed piece of work during the run, which tells a slower machine from a slower
  program. Null if the run waited, was resumed or was too short.
- `versions`: of Python, and of Rollwright and the known libraries that the run loaded.
- `git`: the `commit` of the experiment file's repository, and `dirty` if tracked files differ from it; or
  null.
- `hardware`: `host`, `system`, `cpu`, `cores`, `threads`, `memory_gb` and NVIDIA `gpus`.
- `spec`, `spec_digest`: the run's keys, and a hash of those that differ from their defaults.

Its `metrics` have the first four of these, and the others where they apply:

- `reward`, `episode_length`, `success_rate`: means over the evaluation; null if it did not finish.
- `steps_per_second`: of the training, or else of the evaluation.
- `score`: the mean partial credit. `voids`: the episodes that the operator set aside.
- `Info/<key>`: the mean of one of `env.info_keys`. `best_step`: the step of the best checkpoint.
- `control_rate_hz`, `longest_gap_s`: a robot's true rate, and its longest time between two actions.
- `idle_share`, `clamped_share`: its ticks that waited for the policy, and its actions that were held to a
  limit.
- `human_steps`: the ticks in which a person acted.
- `assisted_episodes`, `assisted_success_rate`: the episodes that needed a person, and the rate with their
  help.
- `robot_minutes`, `human_minutes`: what the training took of each.
- `human_share`, `unaided_success`: in its last ten episodes, a person's share of the ticks, and the success
  without one.
- `false_successes`: where a classifier alone saw success, training included; null if nobody could check.
- `false_success_bound`: the top of the 95% interval of that chance, on the classifier's held-out episodes.
- `scores_failed`, `rewards_missing`: a progress reward's failed scores, and the chunks that they left without
  one.
- `plans`, `plans_dropped`: a planner's replies that were used, and those that were not.
- `replay_drift`, `replayed_share`: a replay's largest distance from its recording, and the least share that
  it played.

episodes.jsonl gets a line as each evaluation episode ends. Readers drop a last line that a kill cut short,
and a resume repairs the file.

- `index`: from 0. `seed`: replays it in `env.reset`; null where the env can't be seeded for each episode.
- `reward`: the return. Null if part of it is missing, or if a robot's rig or operator cut the episode short.
- `length`: in ticks. `success`: null if nobody tells.
- `terminated`, `truncated`, `end_reason`: how it ended. `fault`: the text of a fault that cut it short.
- `human_steps`: the ticks in which a person acted.
- `assisted_success`, `assisted_score`: only where a policy needed a person, how the task ended.
- `score`, `stage`: partial credit from 0 to 1, and the stage that earned it.
- `note`, `corrections`: the operator's note, and each verdict that a correction replaced.
- `void`, `void_reason`: on a try that does not count. A later line has the same `index`.
- `info`: for each of `env.info_keys` that it had, the `mean` and the `steps`.
- `block`, `turn`: in a trial, its block and its place in that, both from 0.
- `slot`: the env that played it, where envs may hold different tasks.
- `video`, `saved`: its video and its folder in vlm/, from the run's folder. `dataset_episode`: its index in
  dataset/.
- `classifier_success`: a success classifier's verdict.
- `scores`: a progress reward's, each with its `tick`, `score` and `delta`, and whether it is a `baseline`.
- `subtasks`: a planner's, each with its `tick`, `text`, `goal` and `reason`.
- `replay`: a replay's largest `drift` with its `unit`, `joint` and `tick`; its `ticks` and the
  `recorded_ticks`; and whether it was `stopped`.

A trial's verdict.json:

- `verdict`: `winner`, `alike` or `undecided`. `winner`: that run, or null.
- `metric`, `confidence`: what decided, and how surely. The seeds of a trial share its risk.
- `blocks`: how many are complete. `out`: each beaten run, with the blocks that it had played.
- `differences`: the leader's, as `run` minus `other`, each with its `metric`, `blocks`, `difference` and
  `interval`.
- `voids`: their number, by run. `ended`: whether all runs completed. `blind`: false if it never was, or was
  unblinded.
"""
