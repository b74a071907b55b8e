import math
import struct
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from tensorboard.compat.proto import event_pb2, summary_pb2, tensor_pb2, types_pb2
from tensorboard.util.tensor_util import make_tensor_proto

from rollwright.errors import UsageError
from rollwright.events import DamagedLogError, read_scalars
from rollwright.events.crc import masked_crc
from rollwright.events.records import BLOCK_BYTES
from rollwright.events.writer import START, event, nested, record, simple_value, summary
from tests.events.logs import CORPUS, T0, corpus_table, needs_corpus, scalar, write_log

EXPECTED = corpus_table("expected.json")


def read(tmp_path, *records, **options):
    path = tmp_path / "events.out.tfevents.1"
    path.write_bytes(b"".join(records))
    return read_scalars(path, **options)


def tensor_event(tag, step, tensor, plugin="scalars"):
    value = summary_pb2.Summary.Value(tag=tag, tensor=tensor)
    if plugin:
        value.metadata.plugin_data.plugin_name = plugin
    message = event_pb2.Event(wall_time=T0, step=step, summary=summary_pb2.Summary(value=[value]))
    return record(message.SerializeToString())


@needs_corpus
@pytest.mark.parametrize("name", EXPECTED)
def test_a_real_file_gives_what_tensorboard_reads(name):
    found = {}
    for tag, series in read_scalars(CORPUS / name).items():
        finite = np.isfinite(series.values)
        found[tag] = [len(series), series.steps[-1], (~finite).sum(), series.values[finite].sum()]
    assert found == {tag: pytest.approx(row, rel=1e-9, abs=1e-9) for tag, row in EXPECTED[name].items()}


def test_the_crc_is_castagnolis():
    raw = 0x8A9136AA
    assert masked_crc(bytes(32)) == ((raw >> 15 | raw << 17) + 0xA282EAD8) & 0xFFFFFFFF


def test_every_point_is_kept_across_blocks(tmp_path):
    count = BLOCK_BYTES // 40
    series = read(tmp_path, *(scalar("a", k // 2, k, T0 + k) for k in range(count)))["a"]
    assert series.values.tolist() == list(range(count))
    assert series.steps.tolist() == [k // 2 for k in range(count)]
    assert series.wall_times.tolist() == [T0 + k for k in range(count)]


@pytest.mark.parametrize("repeats", [1, 20])
def test_steps_take_the_whole_range_of_int64(tmp_path, repeats):
    steps = [0, 127, 128, 2**53 + 1, 2**63 - 1, -1, -(2**63)] * repeats
    assert read(tmp_path, *(scalar("a", step, 1) for step in steps))["a"].steps.tolist() == steps


def test_tags_limit_what_is_returned(tmp_path):
    write_log(tmp_path, {"ab": [1], "a": [2], "b": [3]})
    assert list(read_scalars(tmp_path, tags=["a", "absent"])) == ["a"]
    assert list(read_scalars(tmp_path, tags="ab")) == ["ab"]
    assert read_scalars(tmp_path, tags=[]) == {}


@pytest.mark.parametrize("repeats", [1, 20])
@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize(
    "value",
    [
        *(np.float64(0.1), np.float32(-2.5), np.float16(1.5), np.int32(-7), np.int64(-(2**40))),
        *(np.uint8(200), np.int8(-3), np.int16(-300), np.uint16(60000), np.bool_(True)),
    ],
    ids=repr,
)
def test_a_tensor_scalar_of_any_dtype_is_read(tmp_path, value, raw, repeats):
    tensor = make_tensor_proto(value)
    if raw:
        tensor = tensor_pb2.TensorProto(dtype=tensor.dtype, tensor_content=value.tobytes())
    records = [tensor_event("t", step, tensor) for step in range(repeats)]
    assert read(tmp_path, *records)["t"].values.tolist() == [float(value)] * repeats


def test_bfloat16_is_read_and_a_tensor_without_a_value_is_no_zero(tmp_path):
    bfloat = tensor_pb2.TensorProto(dtype=types_pb2.DT_BFLOAT16, half_val=[0x3FC0])
    empty = tensor_pb2.TensorProto(dtype=types_pb2.DT_FLOAT)
    values = read(tmp_path, tensor_event("t", 0, bfloat), tensor_event("t", 1, empty))["t"].values
    assert values[0] == 1.5 and math.isnan(values[1])


def test_metadata_may_come_with_the_first_event_only(tmp_path):
    records = [
        tensor_event(tag, step, make_tensor_proto(float(step)), None if step else plugin)
        for step in range(30)
        for tag, plugin in (("mine", "scalars"), ("other", "hparams"), ("bare!", None))
    ]
    vector = tensor_event("vector", 0, make_tensor_proto([1.0]))
    text = tensor_event("text", 0, make_tensor_proto("hello"))
    scalars = read(tmp_path, *records, vector, text)
    assert {tag: series.values.tolist() for tag, series in scalars.items()} == {"mine": list(range(30))}


def test_a_start_drops_earlier_points_from_its_step_on(tmp_path):
    records = [scalar("a", step, 1) for step in range(20)] + [event(T0, 15, START)]
    records += [scalar("a", step, 2) for step in range(15, 25)] + [event(T0, 17, START), scalar("a", 17, 3)]
    assert read(tmp_path, *records)["a"].values.tolist() == [1] * 15 + [2, 2, 3]


def test_a_file_that_is_being_written_reads_at_every_length(tmp_path):
    records = [scalar("a", step, step) for step in range(3)]
    whole, ends = b"".join(records), np.cumsum([len(one) for one in records])
    for size in range(len(whole) + 1):
        values = read(tmp_path, whole[:size]).get("a")
        assert ([] if values is None else values.values.tolist()) == list(range((ends <= size).sum()))


@pytest.mark.parametrize("arrived", [0, 5, 20])
def test_a_tail_of_zeros_is_a_cut_off_record(tmp_path, arrived):
    records = [scalar("a", 1, 1), scalar("a", 2, 2)[:arrived], bytes(4096)]
    assert read(tmp_path, *records)["a"].values.tolist() == [1]


def test_any_flipped_byte_is_reported_with_the_file_and_the_records_offset(tmp_path):
    records = [scalar("a", step, step) for step in range(1, 21)]
    size = len(records[0])
    for position in [*range(7 * size, 8 * size), 20 * size - 1]:
        data = bytearray(b"".join(records))
        data[position] ^= 0x40
        with pytest.raises(
            DamagedLogError, match=f"tfevents.1 is damaged at offset {position // size * size}:"
        ):
            read(tmp_path, data, tags=["another"])


@pytest.mark.parametrize(
    "middle",
    [bytes(4096), scalar("a", 1, 1)[:20], record(b"\x2a\x7f"), record(b"\x09" + bytes(8) + b"\x10\xff")],
)
def test_a_hole_a_torn_record_or_a_non_event_in_the_middle_is_damage(tmp_path, middle):
    good = scalar("a", 1, 1)
    with pytest.raises(DamagedLogError) as caught:
        read(tmp_path, good * 9, middle, good * 9)
    assert caught.value.offset == 9 * len(good)


def test_memory_follows_neither_a_length_field_nor_an_image(tmp_path):
    image = nested(1, nested(1, b"camera") + nested(4, nested(4, bytes(16 * BLOCK_BYTES))))
    beside = nested(1, nested(1, b"a") + simple_value(2))
    length = struct.pack("<Q", 2**62)
    path = tmp_path / "events.out.tfevents.1"
    claim = length + struct.pack("<I", masked_crc(length)) + b"short"
    path.write_bytes(scalar("a", 1, 1) + event(T0, 2, nested(5, image + beside)) + scalar("a", 3, 3) + claim)
    tracemalloc.start()
    try:
        values = read_scalars(path)["a"].values.tolist()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert values == [1, 2, 3]
    assert peak < 6 * BLOCK_BYTES


def test_damage_inside_a_large_image_is_found(tmp_path):
    image = bytearray(event(T0, 0, summary("camera", nested(4, bytes(2 * BLOCK_BYTES)))))
    image[BLOCK_BYTES + 99] = 1
    with pytest.raises(DamagedLogError, match="offset 0"):
        read(tmp_path, image, scalar("a", 1, 1))


def test_a_run_may_keep_its_files_one_folder_down_but_a_tree_is_refused(tmp_path):
    with pytest.raises(UsageError, match="holds no event files"):
        read_scalars(tmp_path)
    write_log(tmp_path / "summaries", {"a": [1]})
    (tmp_path / "events.out.tfevents.5.profile-empty").write_text("not events")
    assert read_scalars(tmp_path)["a"].values.tolist() == [1]
    write_log(tmp_path / "other", {"a": [2]})
    with pytest.raises(UsageError, match="holds 2 runs"):
        read_scalars(tmp_path)


def test_reading_loads_neither_tensorboard_nor_protobuf(tmp_path):
    path = write_log(tmp_path, {"a": [1]})
    code = "import sys, rollwright.events as e; e.read_scalars(sys.argv[1]); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True, check=True)
    assert not {"tensorboard", "tensorflow", "google.protobuf", "torch"} & set(loaded.stdout.split())
