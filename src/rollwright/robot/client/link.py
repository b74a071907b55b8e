"""`rollwright link`: can this link carry the robot's cameras at its control rate? Takes no lease."""

from __future__ import annotations

import statistics
import time
from dataclasses import dataclass

from rollwright.robot.client.connection import Connection
from rollwright.robot.protocol.v1 import pb

_PINGS = 30
_MAX_BYTES = 8 << 20
_BUDGET_S = 1.0  # for each of the two measurements


@dataclass(frozen=True)
class LinkReport:
    round_trips_s: list[float]
    bytes_per_s: float
    control_hz: float
    hardware: bool
    raw_bytes: int
    jpeg_bytes: int | None
    """None for a served env, which gives no observation without a step."""
    observe_s: float
    jpeg_s: float

    def exchange_s(self, jpeg: bool) -> float:
        """From the end of a chunk to the arrival of the next, without the policy."""
        size, coding_s = (self.jpeg_bytes or 0, self.jpeg_s) if jpeg else (self.raw_bytes, 0.0)
        return statistics.median(self.round_trips_s) + self.observe_s + coding_s + size / self.bytes_per_s

    def lines(self) -> list[str]:
        tick_s = 1 / self.control_hz
        median, worst = statistics.median(self.round_trips_s), max(self.round_trips_s)
        lines = [
            f"latency: {median * 1e3:.2f} ms a round trip (median), {worst * 1e3:.2f} ms at worst",
            f"throughput: {self.bytes_per_s / 1e6:.1f} MB/s from the robot",
        ]
        forms = [("lossless", self.raw_bytes, False)]
        if self.jpeg_bytes is not None and self.jpeg_bytes != self.raw_bytes:
            forms.insert(0 if self.hardware else 1, ("JPEG", self.jpeg_bytes, True))
        for name, size, jpeg in forms:
            taken_s = self.exchange_s(jpeg)
            verdict = "can carry" if taken_s <= tick_s else "can NOT carry"
            line = (
                f"{name}: {size / 1e3:.1f} kB an observation ({size * self.control_hz / 1e6:.2f} MB/s), "
                f"{taken_s * 1e3:.1f} ms each: this link {verdict} one a tick at {self.control_hz:g} Hz"
            )
            lines.append(
                line if taken_s <= tick_s else f"{line}; each chunk waits {taken_s / tick_s:.1f} ticks"
            )
        if self.jpeg_bytes is not None:
            lines.append(f"of that, the driver's observe() takes {self.observe_s * 1e3:.1f} ms")
        return lines


def measure_link(connection: Connection) -> LinkReport:
    def fetch_s(size: int) -> float:
        began = time.perf_counter()
        connection.call("Probe", pb.ProbeRequest(size=size))
        return time.perf_counter() - began

    description = connection.call("Describe")
    round_trips = [fetch_s(0)]
    while len(round_trips) < _PINGS and sum(round_trips) < _BUDGET_S:
        round_trips.append(fetch_s(0))
    size = 64 << 10
    while size < _MAX_BYTES and fetch_s(size) < _BUDGET_S / 4:
        size *= 2
    transfer_s = statistics.median(fetch_s(size) for _ in range(3))
    transfer_s = max(transfer_s - statistics.median(round_trips), transfer_s / 4)
    probes = [connection.call("Probe", pb.ProbeRequest(observe=True)) for _ in range(3)]
    return LinkReport(
        round_trips_s=round_trips,
        bytes_per_s=size / transfer_s,
        control_hz=description.control_hz,
        hardware=description.hardware,
        raw_bytes=probes[0].raw_bytes,
        jpeg_bytes=max(probe.jpeg_bytes for probe in probes) if description.joint_names else None,
        observe_s=statistics.median(probe.observe_s for probe in probes),
        jpeg_s=statistics.median(probe.jpeg_s for probe in probes),
    )
