"""The output folder is a promised format, so what a release stored must stay described."""

import json
import re
from pathlib import Path

import rollwright.results

STORED = Path(__file__).parents[1] / "release/stored"


def test_each_stored_field_of_a_result_or_an_episode_is_described():
    results = [json.loads(path.read_text()) for path in STORED.rglob("result.json")]
    lines = [line for path in STORED.rglob("episodes.jsonl") for line in path.read_text().splitlines()]
    records = [*results, *(result["metrics"] for result in results), *map(json.loads, lines)]
    fields = {re.sub("^Info/.*", "Info/<key>", field) for record in records for field in record}
    assert {"status", "success_rate", "index"} <= fields
    assert fields - set(re.findall("`(.+?)`", rollwright.results.__doc__)) == set()
