"""A stand-in for openpi's policy server: its protocol on a real WebSocket, with any function as the model."""

import contextlib
import threading
import time
import traceback

import numpy as np
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

from rollwright.policies.adapters.openpi import codec as openpi_codec


class HangUp(Exception):
    """Raised by a model to drop the connection without a reply."""


def steer(request):
    """Four moves towards the origin of `Reach`, each smaller than the last."""
    return {
        "actions": -np.outer([1, 0.6, 0.3, 0.1], (request["observation/state"] - 100) / 30).astype(np.float32)
    }


@contextlib.contextmanager
def serving(infer, *, encode=openpi_codec.encode, decode=openpi_codec.decode, key=None, **options):
    """Yield the server's url and the list of the requests that it gets."""
    requests = []

    def handle(connection):
        with contextlib.suppress(ConnectionClosed, HangUp):
            connection.send(encode({"reset_pose": np.zeros(2)}))
            for frame in connection:
                requests.append(decode(frame))
                start = time.perf_counter()
                try:
                    reply = infer(requests[-1])
                except KeyError:
                    connection.send(traceback.format_exc())
                    return
                if isinstance(reply, dict):
                    reply = encode(
                        {"server_timing": {"infer_ms": 1000 * (time.perf_counter() - start)}, **reply}
                    )
                connection.send(reply)

    def check_key(connection, request):
        if key and request.headers.get("Authorization") != f"Api-Key {key}":
            return connection.respond(401, "no")
        return None

    if "sock" not in options:
        options |= {"host": "127.0.0.1", "port": 0}
    with serve(handle, compression=None, max_size=None, process_request=check_key, **options) as server:
        thread = threading.Thread(target=server.serve_forever, daemon=True)
        thread.start()
        yield f"ws://127.0.0.1:{server.socket.getsockname()[1]}", requests
    thread.join()
