"""A served arm with a console, and a page that is only its socket."""

import contextlib
import itertools
import json
import re
import threading

from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from rollwright.cli import main
from rollwright.robot.operator.web import pages
from rollwright.robot.safety import labels
from tests.robot.servers import wait_until

SLOW_JOG = {"type": "keyboard", "kwargs": {"speed": 0.01}}


def serve_patiently():
    """On a loaded machine a page may well be silent for a second, and a test slow to answer."""
    labels.REVIEW_S = 600
    pages.SILENT_BEATS = pages.FIRST_BEATS = 1200
    main()


def serve_console(rig, *flags, target=f"{__name__}:serve_patiently", terminal=None, **settings):
    """Returns the page's URL."""
    still = {} if "env" in settings else {"still_cameras": ["image"]}  # a jog changes no tag, so no frame
    command = "serve", rig.write(**still, **settings), "--port", 0, "--web", 0, *flags
    server = rig.server = rig.spawn(*command, target=target, terminal=terminal)
    wait_until(lambda: re.search(r"console at \S+\n", server.output()) or server.ended())
    assert not server.ended(), server.output()
    rig.address = re.search(r"listening on (\S+)", server.output())[1]
    return re.search(r"console at (\S+)", server.output())[1]


def open_socket(url, name="state", **options):
    options = {"origin": "/".join(url.split("/")[:3]), "proxy": None, "open_timeout": 60, **options}
    return connect(url.replace("http", "ws", 1) + name, **options)


def shoulder_targets(rig):
    return [event["target"][0] for event in rig.arm.events("command")]


def until_still(rig, ticks=15):
    """Returns the shoulder's target, once that many more ticks have sent the same one."""
    least = len(shoulder_targets(rig)) + ticks
    wait_until(lambda: len(sent := shoulder_targets(rig)) >= least and len(set(sent[-ticks:])) == 1)
    return shoulder_targets(rig)[-1]


def moves_after(rig, time):
    commands = rig.arm.events("command")
    return sum(b["time"] > time and b["target"] != a["target"] for a, b in itertools.pairwise(commands))


class Tab:
    """Answers each beat, as the page does, until it is made `silent`."""

    def __init__(self, url, **options):
        self._stack = contextlib.ExitStack()
        self.socket = self._stack.enter_context(open_socket(url, **options))
        self.hello = self.state = self.prompt = self.axes = None
        self.silent, self.beats, self.log = False, 0, []
        self._turn = threading.Lock()
        threading.Thread(target=self._listen, daemon=True).start()
        self.settle()

    def order(self, order, **details):
        with self._turn:
            self.socket.send(json.dumps({"order": order, "seen": self.state["now"], **details}))

    def settle(self):
        """Until the server has taken all that was sent, and told us what came of it."""
        wait_until(lambda: self.state)
        self.order("beat", axes=self.axes)
        assert self.socket.ping().wait(60)
        beats = self.beats
        wait_until(lambda: self.beats > beats + 2)

    def take_control(self):
        self.order("take_control")
        self.shows(control="yours")
        return self

    def shows(self, **facts):
        wait_until(lambda: all(self.state[name] == value for name, value in facts.items()))

    def approve(self, kind):
        wait_until(lambda: self.prompt and self.prompt["kind"] == kind)
        self.order("decide", number=self.prompt["number"], yes=True)

    def close(self):
        self._stack.close()

    def _listen(self):
        with contextlib.suppress(ConnectionClosed):
            for message in map(json.loads, self.socket):
                if message["type"] == "state":
                    with self._turn:
                        self.state, self.beats = message, self.beats + 1
                    if not self.silent:
                        self.order("beat", axes=self.axes)
                elif message["type"] == "log":
                    self.log += [line["text"] for line in message["lines"]]
                elif message["type"] == "prompt":
                    self.prompt = message["prompt"]
                else:
                    self.hello = message
