"""A user's module of stats writers. Tests copy it beside their experiment file."""

import ctypes
import json
import os
from pathlib import Path


class Notebook:
    def __init__(self, seed, file):
        self.seed, self.file = seed, file

    def write_stats(self, category, stats, step):
        self.add_property(category, step, {key: stat.value for key, stat in stats.items()})
        Path(os.environ["MARKS"], "tracked").touch()

    def add_property(self, category, name, value):
        with open(self.file, "a") as file:
            print(json.dumps([category, self.seed, name, value]), file=file)


class Raising:
    def __init__(self, token):
        self.token = token

    def write_stats(self, category, stats, step):
        raise ConnectionError(f"refused {self.token}")


class Hanging:
    def write_stats(self, category, stats, step):
        Path(os.environ["MARKS"], "tracker_hung").touch()
        ctypes.PyDLL(None).sleep(1000)  # with the GIL held


class Crashing:
    def write_stats(self, category, stats, step):
        os._exit(3)
