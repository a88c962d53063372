"""A kubelet, real or not, with the scripted plugin on it."""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from extender.lab import wait_for
from extender.lab.cluster import name_of
from tests.doubles.nvfm import write_atomically
from tests.guest import pods, scripted_plugin
from tests.guest.machine import NODE, PATIENCE, Service
from tests.guest.scripted_plugin import RESOURCE


def container(name, size, does="serve", **options):
    return pods.container(name, size, does, resource=RESOURCE, **options)


class Bench:
    def __init__(self, node, name):
        self.lab, self.name, self._node = node.lab, name, node
        self._folder = Path(tempfile.mkdtemp(dir=self.lab.folder))
        self._program = shutil.copy(scripted_plugin.__file__, self._folder)
        self._forget()

    @classmethod
    def real(cls, node):
        bench = cls(node, NODE)
        command, variables = bench._command("/var/lib/kubelet"), node.installation.variables
        bench.plugin = Service(node.guest, "scripted-real", command, variables)
        bench.plugin.start()
        return bench

    @classmethod
    def stand_in(cls, node):
        bench = cls(node, "stand-in")
        command = bench._command(node.lab.start_kubelet(bench.name).folder)
        bench.plugin = node.lab.run("scripted-stand-in", command)
        return bench

    def close(self):
        self.plugin.kill()
        self.wait_allocatable(0)

    def reset(self):
        """No pods, no calls, and eight healthy devices."""
        self._node.remove(*map(name_of, self.lab.pods()))
        self._forget()
        self.wait_allocatable(8)

    def tell(self, **changes):
        self._script |= changes
        write_atomically(self._folder / "script", json.dumps(self._script))

    def calls(self, method=None):
        """By default all those about pods."""
        calls = [json.loads(line) for line in (self._folder / "calls").read_text().splitlines()]
        if method:
            return [call for call in calls if call["method"] == method]
        return [call for call in calls if call["method"] != "ListAndWatch"]

    def send(self, name, size=0, **options):
        options = {"containers": [container("main", size)], "scheduler": "nobody"} | options
        return self._node.create(name, node=self.name, **options)

    def run(self, name, size=0, **options):
        self.send(name, size, **options)
        return self.wait(name, lambda status: status["phase"] == "Running", "run")

    def wait(self, name, test, what):
        return self.lab.wait_pod(name, lambda pod: test(pod["status"]), what, PATIENCE)

    def wait_allocatable(self, count):
        what = f"{count} devices on {self.name}"
        wait_for(lambda: self.lab.allocatable(self.name, RESOURCE) == count, what, PATIENCE)

    def _forget(self):
        self._script = {"serving": ["first"]}
        self.tell()
        (self._folder / "calls").write_text("")

    def _command(self, kubelet_dir):
        return [sys.executable, self._program, kubelet_dir, self._folder]
