import base64
import os
import re
import signal
import ssl
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import psutil
import pytest
import yaml

from extender.lab import wait_for
from extender.lab.api import Api
from extender.lab.cluster import Cluster

DEMO = [sys.executable, "-m", "extender", "demo"]


class Demo:
    """A run of the command, with a temporary folder of its own."""

    def __init__(self, scratch, *flags):
        self.scratch = scratch
        self.process = subprocess.Popen(
            [*DEMO, *flags],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env=os.environ | {"TMPDIR": str(scratch)},
        )
        self.output = ""

    def read_until(self, text):
        while text not in self.output:
            line = self.process.stdout.readline()
            assert line, f"it ended without saying {text!r}:\n{self.output}"
            self.output += line

    def finish(self):
        self.output += self.process.stdout.read()
        return self.process.wait()

    def children(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def assert_nothing_is_left(self, children):
        assert len(children) >= 2
        wait_for(lambda: not any(child.is_running() for child in children), "its processes to end")
        assert list(self.scratch.iterdir()) == []


@pytest.fixture
def start_demo():
    # pytest's own folders have names too long for the path of a socket.
    with tempfile.TemporaryDirectory() as scratch:
        demos = []

        def start(*flags):
            demos.append(Demo(Path(scratch), *flags))
            return demos[0]

        yield start
        demos[0].process.kill()
        demos[0].finish()


def result(output, act):
    """Pods running, pods waiting, invalid sets and GPUs in valid sets."""
    return [int(figure) for figure in re.search(rf"{act}((?: +\d+){{4}})", output)[1].split()]


def test_the_demo_shows_invalid_sets_without_fabricfit_and_none_with_it(start_demo):
    demo = start_demo()
    demo.read_until("With fabricfit")
    children = demo.children()

    assert demo.finish() == 0, demo.output

    assert result(demo.output, "Stock scheduler")[2] == demo.output.count("INVALID") > 0
    assert result(demo.output, "With fabricfit") == [9, 0, 0, 24]
    assert "no 3-GPU partition" in demo.output
    demo.assert_nothing_is_left(children)


def test_a_kept_cluster_answers_until_it_is_stopped(start_demo):
    demo = start_demo("--keep")
    demo.read_until("To stop it")
    kubeconfig = yaml.safe_load(Path(re.search(r"Kubeconfig +(\S+)", demo.output)[1]).read_text())
    authority = base64.b64decode(kubeconfig["clusters"][0]["cluster"]["certificate-authority-data"])
    api = Api(
        kubeconfig["clusters"][0]["cluster"]["server"],
        kubeconfig["users"][0]["user"]["token"],
        ssl.create_default_context(cadata=authority.decode()),
    )
    with closing(api):
        cluster = Cluster(api)
        cluster.delete("finetune")
        cluster.create_pod("mine", 4)
        cluster.wait_running("mine")
        assert api.answers(re.search(r"Page +(\S+)", demo.output)[1])
    children = demo.children()

    os.kill(int(re.search(r"kill (\d+)", demo.output)[1]), signal.SIGTERM)

    assert demo.finish() == 0, demo.output
    demo.assert_nothing_is_left(children)


def test_ctrl_c_cleans_up(start_demo):
    demo = start_demo()
    demo.read_until("Pods ask for")
    children = demo.children()

    demo.process.send_signal(signal.SIGINT)

    assert demo.finish() == 130, demo.output
    assert "Traceback" not in demo.output
    demo.assert_nothing_is_left(children)


def test_without_the_lab_extra_it_says_how_to_install_it():
    hidden = "import sys; sys.modules['rattler'] = None; import extender.__main__"

    run = subprocess.run([sys.executable, "-c", hidden, "demo"], capture_output=True, text=True)

    assert run.returncode == 1
    assert run.stderr.strip().endswith("pip install 'fabricfit[lab]'")
