# Meta-World's scripted experts on the ten tasks of MT10.
# It needs the `sim` extra and: pip install --no-deps metaworld==3.1.2   (its pin on MuJoCo is older than it needs)
runs:
  experts:
    env:
      id: metaworld:Meta-World/MT1
      kwargs: {terminate_on_success: true}
      seed_kwarg: seed    # it draws its 50 goals when it is made,
      seedable: false     # and its `reset` ignores a seed
    policy: {type: callable, target: "expert:act"}
    evaluate: {episodes: 50}
    sweep:
      - {task: reach-v3, env.kwargs.env_name: reach-v3}
      - {task: push-v3, env.kwargs.env_name: push-v3}
      - {task: pick-place-v3, env.kwargs.env_name: pick-place-v3}
      - {task: door-open-v3, env.kwargs.env_name: door-open-v3}
      - {task: drawer-open-v3, env.kwargs.env_name: drawer-open-v3}
      - {task: drawer-close-v3, env.kwargs.env_name: drawer-close-v3}
      - {task: button-press-topdown-v3, env.kwargs.env_name: button-press-topdown-v3}
      - {task: peg-insert-side-v3, env.kwargs.env_name: peg-insert-side-v3}
      - {task: window-open-v3, env.kwargs.env_name: window-open-v3}
      - {task: window-close-v3, env.kwargs.env_name: window-close-v3}
    gate:
      lower_thresholds: {success_rate:mean_over_tasks: 0.9}
