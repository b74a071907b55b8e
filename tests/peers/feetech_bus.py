"""Six STS3215 servos behind a pseudo-terminal, which LeRobot opens as it would a USB adapter."""

import os
import select
import threading
import tty

MOTORS = ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper")
MODEL, MIN_LIMIT, MAX_LIMIT, P_GAIN, TORQUE, GOAL, PRESENT = 3, 9, 11, 21, 40, 42, 56
PING, READ, WRITE, SYNC_READ, SYNC_WRITE = 0x01, 0x02, 0x03, 0x82, 0x83
RANGE = (1000, 3000)
FALLEN = 1100


class FeetechBus:
    """A powered servo is at once at its goal, less `sag`. One that loses torque falls to FALLEN.

    `writes` lists every (servo, address, value), and `poses` each (servo, steps) that a servo moved to.
    """

    def __init__(self, steps=FALLEN, torque=False, goal=2900, sag=0):
        self.writes, self.poses, self.sag = [], [], sag
        self.deaf_to = set()  # addresses whose writes get lost
        self._memory = {servo: bytearray(256) for servo in range(1, 7)}
        start = {MODEL: 777, MIN_LIMIT: RANGE[0], MAX_LIMIT: RANGE[1], PRESENT: steps, TORQUE: int(torque)}
        for address, value in {**start, GOAL: steps + sag if torque else goal}.items():
            self.set(address, value)
        self._master, self._slave = os.openpty()
        tty.setraw(self._slave)
        self.port = os.ttyname(self._slave)
        self._open = True
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def get(self, address, size=2):
        return [
            int.from_bytes(memory[address : address + size], "little") for memory in self._memory.values()
        ]

    def set(self, address, value, servos=range(1, 7)):
        for servo in servos:
            self._memory[servo][address : address + 2] = value.to_bytes(2, "little")

    @property
    def torque(self):
        return self.get(TORQUE, 1)

    def close(self):
        self._open = False
        self._thread.join()
        os.close(self._master)
        os.close(self._slave)

    def _serve(self):
        pending = b""
        while self._open:
            if select.select([self._master], [], [], 0.02)[0]:
                pending += os.read(self._master, 4096)
            while len(pending) >= 4 and len(pending) >= 4 + pending[3]:  # FF FF id length ... checksum
                packet, pending = pending[: 4 + pending[3]], pending[4 + pending[3] :]
                self._handle(packet[2], packet[4], packet[5:-1])

    def _handle(self, servo, instruction, body):
        if instruction == PING:
            self._reply(servo)
        elif instruction in (READ, SYNC_READ):
            for each in body[2:] or [servo]:
                self._reply(each, self._memory[each][body[0] : body[0] + body[1]])
        elif body[0] in self.deaf_to:
            return
        elif instruction == WRITE:
            self._write(servo, body[0], body[1:])
            self._reply(servo)
        elif instruction == SYNC_WRITE:
            for at in range(2, len(body), body[1] + 1):
                self._write(body[at], body[0], body[at + 1 : at + 1 + body[1]])

    def _write(self, servo, address, data):
        memory = self._memory[servo]
        was_on = memory[TORQUE]
        memory[address : address + len(data)] = data
        self.writes.append((servo, address, int.from_bytes(data, "little")))
        before = self.get(PRESENT)[servo - 1]
        after = self.get(GOAL)[servo - 1] - self.sag if memory[TORQUE] else FALLEN if was_on else before
        if after != before:
            self.set(PRESENT, after, [servo])
            self.poses.append((servo, after))

    def _reply(self, servo, data=b""):
        body = bytes([servo, len(data) + 2, 0, *data])
        os.write(self._master, b"\xff\xff" + body + bytes([~sum(body) & 0xFF]))
