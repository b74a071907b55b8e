import socket

from rollwright.experiment.executors.local.channel import Channel


def test_a_message_cut_short_neither_blocks_the_reader_nor_spoils_the_next():
    one, other = socket.socketpair()
    with one, other:
        writer, reader = Channel(one), Channel(other)
        one.sendall(b'\n{"progress": ')
        assert reader.receive() == []
        writer.send({"stopping": True})
        assert reader.receive() == [{"stopping": True}]
