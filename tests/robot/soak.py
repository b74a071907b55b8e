"""Faults, dealt one after another to a real server. Each leaves marks in the driver's log for the judge."""

import contextlib
import random
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from rollwright.robot import RobotError
from rollwright.robot.protocol.codec import ActionCodec
from rollwright.robot.protocol.v1 import pb
from tests.robot.logged_arm import HZ, LoggedArm
from tests.robot.logged_hand import LOSSES, Grip, teleop
from tests.robot.rig import Relay, Repeater, exchange, once_free
from tests.robot.servers import wait_until

MAX_AGE_S = 2.1  # beyond the lease, so that a slow client shows that heartbeats keep it
LONG = 600  # rows: a chunk that outlasts whatever is done to it
STATES = ["unpowered", "homing", "ready", "moving", "holding", "parking", "cooling", "stopped", "fault"]
SIGNALS = ["SIGINT", "SIGINT twice", "SIGTERM", "SIGHUP", "SIGKILL"]


RESTARTING = ("signal", "parking_fails")
WAITING = ("frozen_client", "slow_client", "delayed_chunk", "silent_link", "frozen_server")


def plan(seed, lasting, lanes):
    """The faults of each lane. The first has `lasting`, of every kind that a server outlives."""
    faults = every_fault(seed)
    outlived = [fault for fault in faults if fault[0] not in RESTARTING]
    quick = [f for f in outlived if f[0] not in WAITING and "hangs" not in f[-1] and f[-1] != "blocked"]
    kinds = list(dict.fromkeys(outlived))
    first = kinds + shuffled(Counter(quick) - Counter(kinds), seed)[: lasting - len(kinds)]
    rest = shuffled(Counter(faults) - Counter(first), seed)
    return [first, *(rest[lane :: lanes - 1] for lane in range(lanes - 1))]


def shuffled(shares, seed):
    faults = list(Counter(shares).elements())
    random.Random(seed).shuffle(faults)
    return faults


def every_fault(seed):
    """The slow and costly kinds are rarer."""
    shares = {
        ("killed_client",): 20, ("frozen_client",): 20, ("doubled_client",): 50, ("slow_client",): 30,
        ("cut_link",): 50, ("delayed_chunk",): 20, ("delayed_reply",): 30, ("silent_link",): 20,
        ("repeated_chunk",): 60, ("replayed_chunk",): 60, ("wrong_chunk",): 50, ("clock_runs_out",): 60,
        ("frozen_server",): 15, ("broken_camera",): 40, ("stranger",): 35,
        **{("driver_fails", t): 30 for t in ("command raises", "command exits")},
        **{("driver_fails", t): 30 for t in ("position raises", "position is NaN")},
        **{("driver_fails", t): 10 for t in ("command hangs", "position hangs", "blocked")},
        **{("parking_fails", t): 10 for t in ("torque raises", "position is NaN", "blocked")},
        **{("take_over", then): 10 for then in ("lets go", "stop", "clock", "client dies")},
        **{("hand_is_lost", loss): 8 for loss in LOSSES},
        **{("stop", state): 10 for state in STATES},
        **{("signal", state, name): 2 for state in STATES for name in SIGNALS},
    }  # fmt: skip
    return shuffled(shares, seed)


class Lane:
    def __init__(self, rig, seed):
        self.rig, self.arm, self.random = rig, rig.arm, random.Random(seed)
        self.parks = seed % 2 == 1
        self.dealt = Counter()
        self.pool = ThreadPoolExecutor(2)
        self.env = self.relay = None
        self.grip = Grip(rig.folder)
        on_disconnect = "park" if self.parks else "hold"
        rig.serve(max_chunk_age_s=MAX_AGE_S, on_disconnect=on_disconnect, teleop=teleop(rig.folder))

    def deal(self, faults):
        """Each once: whatever goes wrong fails the soak."""
        for name, *arguments in faults:
            try:
                getattr(self, name)(*arguments)
                self.recover()
            except BaseException as error:
                error.add_note(f"in fault {self.dealt.total() + 1}, {name}{arguments}, at {self.rig.folder}")
                raise
            self.dealt[name] += 1

    def recover(self):
        rig = self.rig
        self.arm.trouble, self.grip.mode = None, "off"
        wait_until(lambda: not self.arm.hanging)
        if self.relay:
            self.relay.close()
            self.forget()
            self.relay = None
        if rig.server.ended():
            self.forget()
            rig.restart(same_port=False)
        if rig.status().state in ("stopped", "fault"):
            rig.release()
            self.pause()
        self.void()

    def forget(self):
        self.env = None
        self.arm.log("asked")
        self.rig.close_clients()

    def pause(self):
        """Time for a wrong move to show."""
        time.sleep(3 / HZ)

    def void(self):
        self.arm.log("void", first=0, last=self.rig.next_tag - 1)

    def rows(self, count):
        return self.rig.rows(count, goal=(self.random.uniform(0.2, 1.1), self.random.uniform(-1.1, 1.1)))

    def connected(self, **kwargs):
        self.env = self.env or once_free(lambda: self.rig.env(**kwargs))
        return self.env

    def running(self, raised=True, relay=None):
        if relay:
            self.forget()
            self.relay = relay(self.rig.address)
        env = self.connected(address=self.relay and self.relay.address)
        env.set_episode_timing(600, 0)
        self.arm.log("asked")
        env.reset()
        if raised:
            self.step(self.rows(3))
        return env

    def step(self, chunk):
        info = self.env.step_chunk(chunk)[4]
        self.arm.log("reported", **span(chunk), tags=info["executed"][~info["intervention"], 2].tolist())
        return info

    def moving(self, **kwargs):
        self.running(raised=False, **kwargs)
        chunk = self.rows(LONG)
        step = self.pool.submit(self.step, chunk)
        assert self.reached(chunk[self.random.randrange(1, 5), 2], step.done), step.result()
        return step

    def reached(self, tag, gave_up):
        wait_until(lambda: self.arm.target[2] >= tag or gave_up())
        return self.arm.target[2] >= tag

    def client_is_lost(self):
        """Within the lease's 2 s the rows stop, and then the arm holds or parks as the file says."""
        tag = self.arm.target[2]
        self.rig.until("idle")
        assert self.arm.target[2] - tag <= 2 * HZ
        self.pause()
        self.void()
        self.arm.log("parked" if self.parks else "holding")
        self.pause()

    def in_state(self, state):
        """Returns the call under way, if there is one."""
        if state == "moving":
            return self.moving()
        env = self.running(raised=state != "ready")
        if state == "homing":
            self.arm.log("asked")
            self.forget()
            self.arm.pose[0] = 1.0  # someone has moved the limp arm
            assert not self.arm.torque
            reset = self.pool.submit(self.connected().reset)
            wait_until(lambda: self.arm.torque or reset.done())
            return reset
        if state == "unpowered":
            self.forget()
        elif state == "parking":
            self.step(self.rig.rows(10, goal=(1, 1)))
            env.set_episode_timing(1e-3)
            wait_until(lambda: self.arm.target[0] < 0.95)
        elif state == "cooling":
            env.set_episode_timing(1e-3, 600)
            self.rig.until("cooling")
            return self.pool.submit(env.reset)
        elif state == "stopped":
            self.rig.stop()
        elif state == "fault":
            self.arm.trouble = "position raises"
            self.rig.until("fault")
            self.arm.log("holding")
            self.arm.trouble = None
        return None

    # Clients.

    def _client_process(self):
        self.forget()
        first = self.rows(LONG + 2)[0, 2]
        client = self.rig.spawn(
            self.rig.address, int(first), LONG, target="tests.robot.logged_arm:run_client"
        )
        assert self.reached(first + 2, client.ended), client.output()
        return client

    def killed_client(self):
        client = self._client_process()
        client.signal(signal.SIGKILL)
        client.wait()
        self.client_is_lost()

    def frozen_client(self):
        client = self._client_process()
        client.signal(signal.SIGSTOP)
        self.client_is_lost()
        client.signal(signal.SIGCONT)
        assert client.wait() == 7

    def doubled_client(self):
        step = self.moving()
        with refused("busy"):
            self.rig.env()
        self.env.set_episode_timing(1e-3)
        assert step.result()["end_reason"] == "time_limit"

    def stranger(self):
        self.running()
        self.rig.stop()
        with refused("token"):
            self.rig.env(token="wrong")
        with refused("halted"):
            self.env.reset()

    def slow_client(self):
        self.running()
        time.sleep(MAX_AGE_S + 0.1)
        chunk = self.rows(3)
        self.void()
        with refused("stale"):
            self.step(chunk)
        self.env.observe()
        self.step(self.rows(2))

    def wrong_chunk(self):
        self.running()
        chunk = self.rows(4)
        chunk[self.random.randrange(4), self.random.randrange(2)] = self.random.choice(
            [float("nan"), 1e9, -1.3]
        )
        self.void()
        with refused("invalid"):
            self.step(chunk)
        self.step(self.rows(2))

    def clock_runs_out(self):
        self.running(raised=False).set_episode_timing(self.random.uniform(0.01, 0.1), 0.05)
        assert self.step(self.rows(LONG))["end_reason"] == "time_limit"
        self.rig.until("idle", "cooling")
        self.arm.log("parked")

    # Messages.

    def cut_link(self):
        step = self.moving(relay=Relay)
        self.relay.cut()
        self.client_is_lost()
        assert step.exception().code == "lost"

    def silent_link(self):
        step = self.moving(relay=Relay)
        self.relay.hold(gate for gates in self.relay.gates for gate in gates)
        self.client_is_lost()
        self.relay.resume()
        settled(step, "lost")
        self.pause()

    def _delayed(self, direction, seconds):
        self.relay.hold([self.relay.gates[1][direction]])  # the session; heartbeats have their own connection
        step = self.pool.submit(self.step, self.rows(3))
        time.sleep(seconds)
        if direction == 0:
            self.void()
        self.relay.resume()
        return step

    def delayed_chunk(self):
        self.running(relay=Relay)
        with refused("stale"):
            self._delayed(0, MAX_AGE_S + 0.1).result()

    def delayed_reply(self):
        self.running(relay=Relay)
        self._delayed(1, 0.2).result()
        self.step(self.rows(2))

    def repeated_chunk(self):
        self.running(relay=Repeater)
        self.step(self.rows(2))
        assert self.relay.repeated

    def replayed_chunk(self):
        """A chunk that was never run, sent in the next episode or by the next client, with a valid number."""
        self.forget()
        session, connected = once_free(self.rig.session)
        first = exchange(session, reset={})
        chunk = pb.Request.Chunk(
            boot_id=connected.description.boot_id, episode=first.episode, observation=first.observation
        )
        ActionCodec(LoggedArm.action_space).write(chunk, [self.rows(3)])
        self.void()
        if self.random.random() < 0.3:
            self.forget()
            session, _ = once_free(self.rig.session)
        exchange(session, reset={})
        with refused("episode"):
            exchange(session, chunk=chunk)
        session.control.call("Leave", pb.Holder(lease=session.lease))
        self.rig.until("idle")
        self.forget()

    # The driver.

    def driver_fails(self, trouble):
        step = self.moving()
        if trouble == "blocked":
            self.arm.pose[0] = -0.5
        self.arm.trouble = trouble
        info = step.result()
        assert info["end_reason"] == "fault" and info["is_success"] is False
        self.arm.trouble = None
        wait_until(lambda: not self.arm.hanging)
        self.pause()  # a command that hung may still land
        self.rig.stop()
        self.arm.pose[:] = self.arm.target

    def parking_fails(self, trouble):
        self.running().step_chunk(self.rig.rows(12, goal=(0.2, 0)))
        self.arm.trouble = trouble
        self.arm.log("asked")
        self.rig.server.signal(signal.SIGINT)
        assert self.rig.server.wait() == 1 and self.arm.torque
        self.arm.pose[:] = self.arm.target

    def broken_camera(self):
        self.running()
        self.arm.trouble = self.random.choice(["observe raises", "observe is NaN", "observe is misshapen"])
        with refused("observation"):
            self.step(self.rows(2))
        self.arm.log("asked")
        self.env.close()
        self.arm.log("parked")
        self.env = None

    # The hand.

    def taken_over(self, **kwargs):
        step = self.moving(**kwargs)
        for mark in ("hand_off", "observed"):  # as they were when this episode began
            self.arm.log(mark)
        self.arm.log("sent", last=self.rig.next_tag - 1)
        self.grip.goal[:] = self.random.uniform(-1.1, -0.2), self.random.uniform(-1.1, 1.1)
        self.grip.mode = "on"
        wait_until(lambda: self.arm.target[2] % 1 or step.done())
        assert not step.done(), step.result()
        return step

    def take_over(self, then):
        step = self.taken_over(relay=Relay if then == "client dies" else None)
        if then == "lets go":
            self.grip.mode = "off"
            assert step.result()["intervention"][-1]
            assert len(self.step(self.rows(2))["executed"]) == 2
            return
        if then == "stop":
            self.rig.stop()
        elif then == "clock":
            self.env.set_episode_timing(1e-3)
        else:
            self.relay.cut()
            self.client_is_lost()
        settled(step, "lost")
        self.arm.log("hand_barred")  # and it goes on pulling
        self.pause()
        self.arm.log("hand_allowed")

    def hand_is_lost(self, loss):
        step = self.taken_over() if self.random.random() < 0.7 else self.moving()
        self.grip.mode = loss
        assert step.result()["fault"].startswith("the hand is lost")
        self.pause()

    # The server.

    def stop(self, state):
        call = self.in_state(state)
        self.rig.stop()
        settled(call, "halted")
        if self.random.random() < 0.3:
            self.rig.close_clients()
            self.env = None
        self.pause()

    def frozen_server(self):
        step = self.moving()
        self.rig.server.signal(signal.SIGSTOP)
        time.sleep(2.0)
        tag = self.arm.target[2]
        self.arm.log("void", first=tag + 2, last=self.rig.next_tag)  # but for a row that was under way
        self.rig.next_tag += 1
        self.rig.server.signal(signal.SIGCONT)
        settled(step, "lost")
        self.rig.until("idle")
        self.forget()

    def signal(self, state, name):
        call, server = self.in_state(state), self.rig.server
        halted = state in ("stopped", "fault")
        if not halted:
            self.arm.log("asked")
        for _ in name.split():
            server.signal(getattr(signal, name.split()[0]))
            self.pause()
        code = server.wait()
        settled(call, "shutdown", "lost")
        if name != "SIGKILL":
            assert code == (1 if halted and self.arm.torque else code if halted else 130), server.output()
            if not halted:
                self.arm.log("parked")
        self.forget()
        self.rig.restart(same_port=False)
        self.pause()
        assert (self.rig.status().state == "stopped") == (state == "stopped")


def settled(call, *codes):
    """A call that a fault met may have been answered first. If not, its refusal is one of these."""
    try:
        return call and call.result()
    except RobotError as error:
        if error.code not in codes:
            raise


def span(chunk):
    return {"first": float(chunk[0, 2]), "last": float(chunk[-1, 2])}


@contextlib.contextmanager
def refused(code):
    try:
        yield
    except RobotError as error:
        if error.code != code:
            raise
    else:
        raise AssertionError(f"expected a refusal: {code}")
