"""Meta-World's scripted expert for a task, as a policy."""

from metaworld.policies import ENV_POLICY_MAP


def act(observation, task):
    return ENV_POLICY_MAP[task]().get_action(observation).clip(-1, 1)
