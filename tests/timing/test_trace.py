import asyncio
import json
import threading

import pytest

from rollwright.files import WriteError
from rollwright.timing import Timer, snapshot
from rollwright.timing.trace import tracing


def events(path, phase="X"):
    return [event for event in json.loads(path.read_text())["traceEvents"] if event["ph"] == phase]


def test_blocks_are_traced_in_microseconds_even_after_an_exception(tmp_path, clock):
    path = tmp_path / "trace.json"
    with Timer("outside"), pytest.raises(KeyboardInterrupt), tracing(path), Timer("step"):
        clock.pass_ms(1)
        with Timer('say "hi"'):
            clock.pass_ms(2)
        raise KeyboardInterrupt
    assert [(e["name"], e["ts"], e["dur"]) for e in events(path)] == [
        ("step", 0, 3000),
        ('say "hi"', 1000, 2000),
    ]
    assert list(snapshot()) == ["outside", "outside/step", 'outside/step/say "hi"']


def test_a_long_trace_keeps_its_start_and_end_and_says_what_is_left_out(tmp_path, clock):
    path = tmp_path / "trace.json"
    with tracing(path, max_events=4):
        for _ in range(100):
            with Timer("step"):
                clock.pass_ms(1)
    assert [event["ts"] for event in events(path)] == [0, 1000, 98_000, 99_000]
    assert [event["name"] for event in events(path, "i")] == ["96 blocks left out"]
    assert json.loads(path.read_text())["dropped_events"] == 96
    assert snapshot()["step"].count == 100


def test_each_thread_and_task_has_a_named_track(tmp_path):
    async def work(name):
        with Timer(name):
            await asyncio.sleep(0)

    async def main():
        await asyncio.gather(*(asyncio.create_task(work(name), name=name) for name in "ab"))

    def camera():
        with Timer("camera"):
            pass

    with tracing(path := tmp_path / "trace.json"):
        asyncio.run(main())
        thread = threading.Thread(target=camera, name="camera")
        thread.start()
        thread.join()
    names = {event.get("tid"): event["args"]["name"] for event in events(path, "M")}
    assert {e["name"]: names[e["tid"]] for e in events(path)} == {"a": "a", "b": "b", "camera": "camera"}


def test_a_path_that_cannot_be_written_fails_before_the_work(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(WriteError), tracing(tmp_path / "file" / "trace.json"):
        pytest.fail("the work ran")
