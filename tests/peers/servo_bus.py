"""Servos behind a pseudo-terminal, which LeRobot opens as it would a USB adapter."""

import os
import select
import threading
import tty
from collections import namedtuple

MOTORS = ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper")
MODEL, MIN_LIMIT, MAX_LIMIT, TORQUE, GOAL, PRESENT = "model", "min", "max", "torque", "goal", "present"
P_GAIN, FIRMWARE = "p_gain", "firmware"
PING, READ, WRITE, SYNC_READ, SYNC_WRITE = 0x01, 0x02, 0x03, 0x82, 0x83
RANGE = (1000, 3000)
FALLEN = 1100

Request = namedtuple("Request", "servo instruction body")


class ServoBus:
    """A powered servo is at once at its goal, less `sag`. One that loses torque falls to the `rest` step.

    `models` maps each servo's id to its model number. `writes` lists every (servo, register, value),
    `poses` each (servo, steps) that a servo moved to, and `read_together` the servos of each sync read
    of the pose.
    """

    registers: dict  # each one's address and size
    word = 1  # bytes in a packet's address or length
    ping_bytes = 0  # of its memory, that a servo answers a ping with
    order, range, rest = "little", RANGE, FALLEN

    def __init__(self, models, steps=None, torque=False, goal=None, sag=0):
        self.writes, self.poses, self.read_together, self.sag = [], [], [], sag
        self.deaf_to = set()  # registers whose writes get lost
        self.dead = set()  # servos that hear nothing
        self.garbled = 0  # how many of the next replies have a wrong checksum
        self._memory = {servo: bytearray(256) for servo in models}
        steps = steps or self.rest
        start = {MIN_LIMIT: self.range[0], MAX_LIMIT: self.range[1], PRESENT: steps, TORQUE: int(torque)}
        start[GOAL] = steps + sag if torque else goal or self.range[1] - 100
        for register, value in start.items():
            self.set(register, value)
        for servo, model in models.items():
            self.set(MODEL, model, [servo])
        self._master, self._slave = os.openpty()
        tty.setraw(self._slave)
        self.port = os.ttyname(self._slave)
        self._open = True
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def get(self, register):
        return [self._get(register, servo) for servo in self._memory]

    def set(self, register, value, servos=None):
        address, size = self.registers[register]
        for servo in servos or self._memory:
            self._memory[servo][address : address + size] = value.to_bytes(size, self.order)

    @property
    def torque(self):
        return self.get(TORQUE)

    def close(self):
        self._open = False
        self._thread.join()
        os.close(self._master)
        os.close(self._slave)

    def _get(self, register, servo):
        address, size = self.registers[register]
        return int.from_bytes(self._memory[servo][address : address + size], self.order)

    def _serve(self):
        pending = b""
        while self._open:
            if select.select([self._master], [], [], 0.02)[0]:
                pending += os.read(self._master, 4096)
            while parsed := self._parse(pending):
                request, pending = parsed
                self._handle(*request)

    def _handle(self, servo, instruction, body):
        word = self.word
        address, size = (int.from_bytes(body[at : at + word], "little") for at in (0, word))
        register = next((name for name, (at, _) in self.registers.items() if at == address), address)
        rest = body[2 * word :]
        if instruction == PING:
            os.write(self._master, self._reply(servo, self._memory[servo][: self.ping_bytes]))
        elif instruction in (READ, SYNC_READ):
            if rest and register == PRESENT:
                self.read_together.append(list(rest))
            asked = rest or [servo]
            replies = [self._reply(each, self._memory[each][address : address + size]) for each in asked]
            os.write(self._master, b"".join(replies))  # at once, as from an adapter's buffer
        elif register in self.deaf_to:
            return
        elif instruction == WRITE:
            self._write(servo, register, address, body[word:])
            os.write(self._master, self._reply(servo))
        elif instruction == SYNC_WRITE:
            for at in range(0, len(rest), size + 1):
                self._write(rest[at], register, address, rest[at + 1 : at + 1 + size])

    def _write(self, servo, register, address, data):
        if servo in self.dead:
            return
        was_on, before = self._get(TORQUE, servo), self._get(PRESENT, servo)
        self._memory[servo][address : address + len(data)] = data
        self.writes.append((servo, register, int.from_bytes(data, self.order)))
        held = self._get(GOAL, servo) - self.sag
        after = held if self._get(TORQUE, servo) else self.rest if was_on else before
        if after != before:
            self.set(PRESENT, after, [servo])
            self.poses.append((servo, after))

    def _reply(self, servo, data=b""):
        if servo in self.dead:
            return b""
        packet = self._status(servo, data)
        if self.garbled:
            self.garbled -= 1
            packet = packet[:-1] + bytes([packet[-1] ^ 1])
        return packet


class FeetechBus(ServoBus):
    """STS servos: by default the six STS3215 of an SO-101."""

    registers = {  # noqa: RUF012
        FIRMWARE: (0, 1),
        MODEL: (3, 2),
        MIN_LIMIT: (9, 2),
        MAX_LIMIT: (11, 2),
        P_GAIN: (21, 1),
        TORQUE: (40, 1),
        GOAL: (42, 2),
        PRESENT: (56, 2),
    }

    def __init__(self, models=None, **state):
        super().__init__(models or dict.fromkeys(range(1, 7), 777), **state)

    def _parse(self, data):  # FF FF id length instruction ... checksum
        if len(data) >= 4 and len(data) >= (end := 4 + data[3]):
            return Request(data[2], data[4], data[5 : end - 1]), data[end:]
        return None

    def _status(self, servo, data):
        body = bytes([servo, len(data) + 2, 0, *data])
        return b"\xff\xff" + body + bytes([~sum(body) & 0xFF])


class ScsBus(FeetechBus):
    """Feetech's small servos, with 1,024 steps and the high byte first."""

    order, range, rest = "big", (100, 900), 140


class DynamixelBus(ServoBus):
    """X-series servos on protocol 2.0."""

    word, ping_bytes = 2, 3
    registers = {  # noqa: RUF012
        MODEL: (0, 2),
        MAX_LIMIT: (48, 4),
        MIN_LIMIT: (52, 4),
        TORQUE: (64, 1),
        GOAL: (116, 4),
        PRESENT: (132, 4),
    }

    def _parse(self, data):  # FF FF FD 00 id length(2) instruction ... CRC(2)
        if len(data) >= 7 and len(data) >= (end := 7 + int.from_bytes(data[5:7], "little")):
            return Request(data[4], data[7], data[8 : end - 2]), data[end:]
        return None

    def _status(self, servo, data):
        packet = bytes([0xFF, 0xFF, 0xFD, 0, servo, len(data) + 4, 0, 0x55, 0, *data])
        crc = 0
        for byte in packet:
            crc ^= byte << 8
            for _ in range(8):
                crc = (crc << 1 ^ (0x8005 if crc & 0x8000 else 0)) & 0xFFFF
        return packet + crc.to_bytes(2, "little")
