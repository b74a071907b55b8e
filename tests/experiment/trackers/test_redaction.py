import json

import pytest

from rollwright.experiment.trackers.redaction import Redactor

SECRET = "hunter2x"


@pytest.mark.parametrize(
    "kwargs",
    [
        *(
            {key: SECRET}
            for key in ("token", "apiKey", "HF_TOKEN", "db-password", "aws_secret_access_key", "serial")
        ),
        {"headers": {"X-Thing": SECRET}},
        {"cameras": [{"url": f"rtsp://admin:{SECRET}@cam/1"}]},
        {"url": f"https://host/a?X-Amz-Thing={SECRET}"},
        {"args": ["--password", SECRET]},
        {"command": f"serve --api-key {SECRET} --fast"},
        {"connection": f"Server=a;Pwd={SECRET};"},
        {"note": f"Bearer {SECRET}"},
        {"note": f"hf_{SECRET}abcdefgh"},
        {"note": f"0123456789abcdef{SECRET}"},
        {"token": SECRET, "again": f"it is {SECRET}"},
        {"token": SECRET, SECRET: 1},
    ],
    ids=str,
)
def test_no_secret_is_left_in_a_config(kwargs):
    spec = {"env": {"kwargs": kwargs}}
    assert SECRET not in json.dumps(Redactor([spec], ["env.kwargs.serial"], {}).value(spec))


def test_a_secret_of_the_environment_or_a_short_one_in_a_runs_name_is_hidden():
    redactor = Redactor([], ["env.kwargs.serial"], {"ROLLWRIGHT_TOKEN": SECRET, "HOME": "/home/me"})
    assert redactor.text(f"/home/me {SECRET}") == "/home/me (hidden)"
    assert redactor.text("ppo-serial=12,gamma=0.9,token=ab") == "ppo-serial=(hidden),gamma=0.9,token=(hidden)"


def test_ordinary_settings_are_kept():
    spec = {
        "name": "ppo-learning_rate=0.001,id=CartPole-v1",
        "task": "is the key in the bowl? put it there",
        "env": {
            "id": "metaworld:Meta-World/MT1",
            "info_keys": ["a"],
            "kwargs": {"max_tokens": 5, "token": None},
        },
        "policy": {"url": "ws://lab:8000", "tokenizer": "HuggingFaceTB/SmolVLM2-500M-Video-Instruct"},
    }
    assert Redactor([spec], [], {}).value(spec) == spec


def test_a_key_that_only_names_something_hides_no_metric():
    redactor = Redactor([{"kwargs": {"reward_key": "reward"}}], [], {})
    assert redactor.text("final/reward") == "final/reward"
