from collections import Counter

from rollwright.trials.spec import TrialsSpec
from rollwright.trials.standings import Standings
from tests.trials.stored import line


def play(reaches, most, resumed_each_turn=False, **keys):
    spec = TrialsSpec(runs=list(reaches), **keys)
    standings, turns = Standings(spec, dict.fromkeys(reaches, ())), []
    while turn := standings.next_turn("key", most):
        turns.append(turn)
        standings.add(turn.run, line(turn.block, reaches[turn.run], turn=turn.place))
        if resumed_each_turn:
            standings = Standings(spec, {run: own.values() for run, own in standings.lines.items()})
    return standings, turns


def test_every_order_of_a_block_is_about_equally_common():
    _, turns = play({"a": 3, "b": 3, "c": 0}, 600, stop_early=False)
    orders = Counter("".join(turn.run for turn in turns[k : k + 3]) for k in range(0, 1800, 3))
    assert sorted(orders) == ["abc", "acb", "bac", "bca", "cab", "cba"]
    assert min(orders.values()) > 70


def test_a_resume_at_any_turn_gives_the_same_turns_and_drops():
    reaches = {"a": 3, "b": 3, "c": 0}
    standings, turns = play(reaches, 14)
    assert play(reaches, 14, resumed_each_turn=True)[1] == turns
    assert Counter(turn.run for turn in turns) == {"a": 14, "b": 14, "c": standings.out["c"]}
    assert standings.out["c"] < 14


def test_only_the_chosen_metric_decides():
    assert play({"a": 2, "b": 0}, 30)[0].playing == ["a", "b"]
    assert play({"a": 2, "b": 0}, 30, metric="score")[0].playing == ["a"]


def test_a_corrected_label_takes_back_a_verdict_that_hung_on_it():
    standings, turns = play({"a": 3, "b": 0}, 30)
    last = turns[-1].block
    standings.lines["b"][last] = line(last, 3)
    again = Standings(standings.spec, {run: own.values() for run, own in standings.lines.items()})
    assert again.next_turn("key", 30).block == last + 1
