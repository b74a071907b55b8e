"""A clock that moves only when it is told to, for the server's modules that read one."""

from rollwright.robot.server import camera_thread, control_loop, ticker


class FakeTime:
    def __init__(self, monkeypatch, oversleep=lambda: 0.0):
        self.now, self._oversleep = 0.0, oversleep
        for module in (camera_thread, control_loop, ticker):
            monkeypatch.setattr(module, "time", self)

    def monotonic(self):
        return self.now

    time = monotonic

    def sleep(self, seconds):
        self.now += seconds + self._oversleep()
