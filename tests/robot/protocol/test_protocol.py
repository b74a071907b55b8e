from pathlib import Path

import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from grpc_tools import protoc
from hypothesis import given
from hypothesis import strategies as st

from rollwright.robot import RobotError
from rollwright.robot.client.link import LinkReport
from rollwright.robot.protocol import v1 as protocol
from rollwright.robot.protocol.addresses import is_loopback, is_this_machine, split_address
from rollwright.robot.protocol.v1 import pack_reply, pb, unpack_reply
from rollwright.robot.protocol.wire import read_array, read_mapping


def test_the_shipped_descriptor_is_that_of_the_proto_file(tmp_path):
    folder, fresh = Path(protocol.__file__).parents[1], tmp_path / "robot.binpb"
    source = "rollwright/robot/v1/robot.proto"
    assert protoc.main(["protoc", f"-I{folder.parents[1]}", f"--descriptor_set_out={fresh}", source]) == 0
    shipped = (folder / "v1/robot.binpb").read_bytes()
    assert FileDescriptorSet.FromString(shipped) == FileDescriptorSet.FromString(fresh.read_bytes())


@given(st.lists(st.sampled_from([0, 1, 127, 128, 16383, 16384, 2**21]), max_size=3), st.integers(0, 2**63))
def test_replies_are_framed_just_as_protobuf_would(sizes, sequence):
    blobs = [bytes([10]) * size for size in sizes]
    data = pack_reply(pb.Reply(sequence=sequence), blobs)
    assert data == pb.Reply(sequence=sequence, blobs=blobs).SerializeToString()
    assert unpack_reply(data) == (pb.Reply(sequence=sequence), blobs)


@pytest.mark.parametrize(
    "fields", [("object", [1], bytes(8)), ("float32", [2**31, 2**31], b""), ("int8", [1] * 99, b"a")]
)
def test_only_numbers_of_the_stated_size_are_read_as_an_array(fields):
    with pytest.raises(RobotError, match="no array"):
        read_array(pb.Array(**dict(zip(("dtype", "shape", "data"), fields, strict=True))))


@pytest.mark.parametrize("text", ["[1]", "{", "[" * 100_000, '{"a": {"__array__": 3}}'], ids=len)
def test_options_that_are_no_json_object_are_refused(text):
    with pytest.raises(RobotError, match="expected a JSON object"):
        read_mapping(text)


def test_addresses_are_split_and_only_loopback_counts_as_loopback():
    assert [split_address(a) for a in ("[::1]:5", "lab-1.local:50051")] == [
        ("::1", 5),
        ("lab-1.local", 50051),
    ]
    assert [is_loopback(h) for h in ("127.0.0.2", "localhost", "::1", "0.0.0.0", "::", "lab")] == [
        True
    ] * 3 + [False] * 3
    assert not is_this_machine("lab")


def test_a_slow_link_carries_jpeg_but_not_raw_cameras():
    report = LinkReport([0.002], 12.5e6, 30, True, 2_073_600, 120_000, observe_s=0.001, jpeg_s=0.004)
    jpeg, raw = report.lines()[2:4]
    assert "16.6 ms each: this link can carry" in jpeg
    assert "can NOT carry" in raw and "waits 5.1 ticks" in raw
