"""An experiment with all that a page can show, under names that must stay text."""

import numpy as np

from tests.compare.folders import episodes, noisy, timers, write_folder

MARKUP = "<img src=x onerror=alert(1)> &amp; %{x} {{7*7}} <b>"
SCORES = [
    {"tick": 0, "score": -19.0, "baseline": True},
    {"tick": 30, "score": -18.0},
    {"tick": 60, "score": None},
    {"tick": 90, "score": -16.0},
    {"tick": 90, "score": -21.0, "baseline": True},
    {"tick": 120, "score": -17.0},
]


def full_folder(path, mean=100.0):
    def seed(k):
        played = episodes(noisy(mean + k, 12, seed=k), np.arange(12) != 7)
        played = [episode | {"slot": episode["index"] % 2} for episode in played]
        played[7] |= {"video": "videos/fell #7.mp4", "scores": SCORES, "end_reason": f"</script>{MARKUP}"}
        played[7]["subtasks"] = [{"tick": 0, "text": "grasp the cup"}, {"tick": 90, "text": MARKUP}]
        played[2] |= {"video": "../../../plan.json"}
        reward = np.linspace(0, mean + k, 40)
        own = timers({"step": 0.1, "step/env_step": 3.0, f"step/{MARKUP}": 2.0, "learn": 11.0}, calls=50)
        return {
            "played": played,
            "timers": own,
            "interruptions": [
                {"cause": "fault", "text": MARKUP, "count": 2},
                {"cause": "stopped", "count": 1},
            ],
            "slots": [
                {"slot": slot, "episodes": 6, "reward": mean + k, "episode_length": 10, "success_rate": rate}
                for slot, rate in enumerate([1, 5 / 6])
            ],
            "metrics": {"reward": mean + k, "control_rate_hz": 0.3 * mean, "longest_gap_s": 0.25}
            | {"idle_share": 0.125, "clamped_share": None},
            "curves": {"Rollout/Reward": reward, f"</script>{MARKUP}": reward},
        }

    runs = {"ppo": [seed(k) for k in range(3)], MARKUP: [{"status": "failed", "error": f"<!--{MARKUP}"}]}
    gate = {"lower_thresholds": {"reward": 90}}
    write_folder(path, runs, {"ppo": {"train": {"steps": 4000}, "gate": gate}}, name=f"</title>{MARKUP}")
    (path / "experiment.yaml").write_text(f"name: '</pre>{MARKUP}'\n")
    videos = path / "runs" / "ppo" / "seed-0" / "videos"
    videos.mkdir()
    (videos / "fell #7.mp4").touch()
    return path
