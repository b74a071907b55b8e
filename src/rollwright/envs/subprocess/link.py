"""What a run and its env workers share: a socket for messages, and memory for arrays."""

from __future__ import annotations

import contextlib
import json
import mmap
import os
import signal
import socket
import struct
import sys
import threading
import traceback
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from rollwright.data.arrays import is_tensor
from rollwright.data.layout import Layout
from rollwright.envs.interface import human_ticks
from rollwright.envs.ticks import Ticks
from rollwright.errors import UsageError

_LENGTHS = struct.Struct("<QQ")
_ALIGNMENT = 64
_ARRAY, _EXECUTED, _TICKS = "__array__", "__executed__", "__ticks__"


class Link:
    """JSON messages, with the bytes of their numpy arrays behind them. Other objects arrive as their repr."""

    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection

    def send(self, message: Mapping[str, Any]) -> None:
        blob = bytearray()

        def encode(value: Any) -> Any:
            if isinstance(value, np.generic):
                return value.item()
            if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
                place = len(blob)
                blob.extend(value.tobytes())
                return {_ARRAY: [value.dtype.str, value.shape, place, value.size]}
            if isinstance(value, np.ndarray) or is_tensor(value):
                return value.tolist()
            return dict(value) if isinstance(value, Mapping) else repr(value)

        text = json.dumps(message, default=encode, skipkeys=True).encode()
        self.socket.sendall(_LENGTHS.pack(len(text), len(blob)) + text + blob)

    def receive(self) -> dict[str, Any]:
        """Raises EOFError when the other end is gone, and TimeoutError after the socket's timeout."""
        text_length, blob_length = _LENGTHS.unpack(self._read(_LENGTHS.size))
        data = self._read(text_length + blob_length)

        def decode(value: dict[str, Any]) -> Any:
            if _ARRAY not in value:
                return value
            dtype, shape, place, size = value[_ARRAY]
            return np.frombuffer(data, dtype, size, text_length + place).reshape(shape)

        text = data[:text_length].decode()
        return json.loads(text, object_hook=decode if _ARRAY in text else None)

    def _read(self, count: int) -> bytearray:
        data = bytearray(count)
        left = memoryview(data)
        while left:
            if not (received := self.socket.recv_into(left)):
                raise EOFError
            left = left[received:]
        return data


def serve_parent(serve: Callable[[Link], None]) -> None:
    """A child's `main`, with its socket as the first argument. It tells the run of any failure."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the run decides what Ctrl+C means
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    link = Link(socket.socket(fileno=int(sys.argv[1])))
    link.socket.set_inheritable(False)  # held by a child of its own, it would hide this process's death
    try:
        serve(link)
        return
    except UsageError as error:
        failure = {"fault": str(error), "keys": error.keys}
    except Exception as error:
        traceback.print_exc()
        failure = {"error": f"{type(error).__name__}: {error}"}
    with contextlib.suppress(EOFError, ConnectionError):
        link.send(failure)
        link.receive()


def _exit_with_parent() -> None:
    """Standard input is a pipe that only the run holds open. This ends even a child that hangs."""
    os.read(0, 1)
    os._exit(1)


class SharedArrays:
    """The leaves of all slots' observations and actions, in one nameless file that both sides map."""

    def __init__(self, descriptor: int, observation: spaces.Space, action: spaces.Space, count: int) -> None:
        self.observation_layout, self.action_layout = (
            Layout(observation, "observation"),
            Layout(action, "action"),
        )
        leaves = [*self.observation_layout.spaces, *self.action_layout.spaces]
        sizes = [count * int(np.prod(leaf.shape)) * leaf.dtype.itemsize for leaf in leaves]
        places = np.cumsum([0, *(-(-size // _ALIGNMENT) * _ALIGNMENT for size in sizes)]).tolist()
        os.ftruncate(descriptor, places[-1] + 1)
        memory = mmap.mmap(descriptor, 0)
        arrays = [
            np.ndarray((count, *leaf.shape), leaf.dtype, memory, place)
            for leaf, place in zip(leaves, places, strict=False)
        ]
        split = len(self.observation_layout.spaces)
        self.observations, self.actions = arrays[:split], arrays[split:]


def pack_info(info: Mapping[str, Any], shared: SharedArrays) -> Mapping[str, Any]:
    """JSON has no tuples and no `Ticks`, so the trees that a chunk or a hand adds travel as their leaves."""
    if human_ticks(info) is None:
        return info
    flat_action = shared.action_layout.flatten
    packed = {**info, _EXECUTED: flat_action(info["executed"]), "executed": None}
    if isinstance(ticks := info.get("ticks"), Ticks):
        observations = shared.observation_layout.flatten(ticks.observations)
        packed |= {
            _TICKS: [observations, flat_action(ticks.proposed), ticks.rewards, ticks.times],
            "ticks": None,
        }
    return packed


def unpack_info(info: dict[str, Any], shared: SharedArrays) -> dict[str, Any]:
    action = shared.action_layout.unflatten
    if _EXECUTED in info:
        info["executed"] = action(info.pop(_EXECUTED))
    if _TICKS in info:
        observations, proposed, rewards, times = info.pop(_TICKS)
        observations = shared.observation_layout.unflatten(observations)
        info["ticks"] = Ticks(
            observations, action(proposed), info["executed"], rewards, info["intervention"], times
        )
    return info
