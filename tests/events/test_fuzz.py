"""The reader against protobuf's own parser, on random logs: whole, cut, damaged and garbled."""

import os
import random
import struct

import numpy as np
from google.protobuf.message import DecodeError
from tensorboard.compat.proto.event_pb2 import Event, SessionLog

from rollwright.events import DamagedLogError, read_scalars
from rollwright.events.bulk import decode_columns
from rollwright.events.records import BLOCK_BYTES, read_blocks
from rollwright.events.wire import decode_event
from rollwright.events.writer import record

ROUNDS = int(os.environ.get("ROLLWRIGHT_FUZZ_ROUNDS", 60))
TAGS = ["a", "b", "Loss/value", "Loss/other", "é中", "x" * 130, "x" * 129 + "y"]


def random_events(rng):
    forms = [
        [(rng.choice(TAGS), rng.randrange(6)) for _ in range(rng.choice([1, 1, 1, 3]))] for _ in range(5)
    ]
    events = []
    for _ in range(rng.choice([3, 60, 150])):
        event = Event(wall_time=rng.choice([0, *[1.7e9 + rng.random()] * 9]))
        event.step = rng.choice([0, -5, rng.getrandbits(rng.randrange(1, 63))])
        events.append(event)
        if rng.random() < 0.01:
            event.session_log.status = rng.choice([SessionLog.START, SessionLog.STOP])
            continue
        for tag, kind in rng.choice(forms):
            value = event.summary.value.add(tag=tag)
            number = rng.choice([rng.gauss(0, 100), rng.random(), 0.0, float("nan"), float("inf")])
            if kind < 2:
                value.simple_value = number
            elif kind == 2:
                value.image.encoded_image_string = rng.randbytes(rng.choice([4, 700]))
            else:
                value.metadata.plugin_data.plugin_name = "scalars"
                value.tensor.dtype = {3: 1, 4: 2, 5: 9}[kind]
                if kind == 3:
                    value.tensor.tensor_content = struct.pack("<f", number)
                elif kind == 4:
                    value.tensor.double_val.append(number)
                else:
                    value.tensor.int64_val.append(rng.randrange(-2, 3))
    return events


def obvious(events):
    points = []
    for event in events:
        if event.session_log.status == SessionLog.START:
            points = [point for point in points if point[1] < event.step]
        for value in event.summary.value:
            if value.HasField("simple_value"):
                points.append((value.tag, event.step, value.simple_value, event.wall_time))
            elif value.HasField("tensor"):
                tensor = value.tensor
                (number,) = [
                    *tensor.double_val,
                    *tensor.int64_val,
                    *np.frombuffer(tensor.tensor_content, "<f4"),
                ]
                points.append((value.tag, event.step, float(number), event.wall_time))
    return repr(sorted(points, key=lambda point: point[0]))  # as text, where NaN equals NaN


def outcome(path, data):
    path.write_bytes(data)
    try:
        scalars = read_scalars(path)
    except DamagedLogError as error:
        return error.offset
    columns = {
        tag: (s.steps.tolist(), s.values.tolist(), s.wall_times.tolist()) for tag, s in scalars.items()
    }
    return repr([(tag, *point) for tag in sorted(columns) for point in zip(*columns[tag], strict=True)])


def cases():
    for seed in range(ROUNDS):
        rng = random.Random(seed)
        yield rng, random_events(rng)


def with_large_records(rng, events):
    """In some logs a block ends among the events, and in some one event is larger than a block."""
    if rng.random() < 0.25:
        rng.choice(events).summary.value.add(tag="picture").image.encoded_image_string = b"x" * BLOCK_BYTES
    if rng.random() < 0.4:
        return [Event(graph_def=b"x" * (BLOCK_BYTES - rng.randrange(4000))), *events]
    return events


def any_position(rng, ends):
    """In each record with the same chance, however large it is."""
    number = rng.randrange(len(ends))
    return rng.randrange(ends[number - 1] if number else 0, ends[number])


def assert_the_decoders_agree(path):
    """What is decoded in bulk is what each of those records gives alone."""
    for block in read_blocks(path):
        in_bulk = {}
        for column in decode_columns(block.data, block.starts, block.ends):
            points = zip(
                column.steps.tolist(), column.values.tolist(), column.wall_times.tolist(), strict=True
            )
            for row, point in zip(column.rows.tolist(), points, strict=True):
                in_bulk.setdefault(row, []).append((column.scalar.tag, column.scalar.declared, *point))
        for row, points in in_bulk.items():
            event = decode_event(block.data, int(block.starts[row]), int(block.ends[row]))
            alone = [(s.tag, s.declared, event.step or 0, s.value, event.wall_time) for s in event.scalars]
            assert repr(points) == repr(alone)
            assert not event.is_start


def test_whole_cut_and_damaged_logs_give_the_right_points_or_the_right_offset(tmp_path):
    path = tmp_path / "events.out.tfevents.1"
    for rng, small in cases():
        events = with_large_records(rng, small)
        framed = [record(event.SerializeToString()) for event in events]
        data, ends = b"".join(framed), np.cumsum([len(one) for one in framed])
        assert outcome(path, data) == obvious(events)
        cut = any_position(rng, ends)
        assert outcome(path, data[:cut]) == obvious(events[: (ends <= cut).sum()])
        damaged = bytearray(data)
        positions = {any_position(rng, ends) for _ in range(rng.choice([1, 2, 9]))}
        for position in positions:
            damaged[position] ^= rng.randrange(1, 256)
        assert outcome(path, damaged) == max(end for end in [0, *ends] if end <= min(positions))


def test_garbled_events_under_right_crcs_never_crash_or_split_the_two_decoders(tmp_path):
    path = tmp_path / "events.out.tfevents.1"
    for rng, events in cases():
        payloads = [bytearray(event.SerializeToString()) for event in events]
        garbled = rng.choice(payloads)
        for _ in range(rng.choice([1, 1, 4])):
            position = rng.randrange(len(garbled) + 1)
            garbled[position : position + rng.choice([0, 1, 1, 1, 2])] = rng.randbytes(
                rng.choice([0, 1, 1, 1])
            )
        payloads += [garbled] * rng.choice([0, 20])
        data = b"".join(record(bytes(payload)) for payload in payloads)
        together = outcome(path, data)
        assert_the_decoders_agree(path)
        try:
            parsed = [Event.FromString(bytes(payload)) for payload in payloads]
        except DecodeError:
            continue
        if isinstance(together, str) and not any(
            v.HasField("tensor") for e in parsed for v in e.summary.value
        ):
            assert together == obvious(parsed)
