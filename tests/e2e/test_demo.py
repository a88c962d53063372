import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx
import psutil
import pytest

from extender.lab import binaries, wait_for
from tests.cli.commands import fabricfit

DEMO = [sys.executable, "-m", "extender", "demo"]
STATEFUL_SET = """
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: store}
spec:
  selector: {matchLabels: {app: store}}
  template:
    metadata: {labels: {app: store}}
    spec: {containers: [{name: main, image: store}]}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
"""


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

    def printed(self, label):
        return re.search(rf"{label} *(\S+)", self.output)[1]

    def kubectl(self, command, **options):
        """Runs it as the playground's last lines tell a user to."""
        program = binaries.kubernetes_binary("kubectl", "kubernetes-client")
        words = [program, "--kubeconfig", self.printed("export KUBECONFIG="), *command.split()]
        folder = self.printed("\ncd ")
        words.append(f"--cache-dir={folder}/.cache")
        return subprocess.check_output(words, cwd=folder, text=True, **options)

    def wait_running(self, selector, count):
        """Returns the pods' nodes."""

        def running():
            pods = json.loads(self.kubectl(f"get pods -l {selector} -o json"))["items"]
            return [pod["spec"]["nodeName"] for pod in pods if pod["status"]["phase"] == "Running"]

        wait_for(lambda: len(running()) == count, f"{count} running pods with {selector}")
        return sorted(running())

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


def test_the_playground_follows_the_comparison_and_runs_workloads_until_it_is_stopped(start_demo):
    demo = start_demo("--keep")
    demo.read_until("To stop it")
    assert result(demo.output, "With fabricfit") == [9, 0, 0, 24]
    job = Path(demo.printed("\ncd "), "job.yaml").read_text().replace('"10"', '"0.1"')
    demo.kubectl("apply -f -", input=f"{job}---{STATEFUL_SET}")
    demo.kubectl("wait --for=condition=complete --timeout=60s job/finetune")
    demo.wait_running("app=store", 1)
    fleet = httpx.get(f"{demo.printed('Page')}api/fleet", trust_env=False).json()
    assert fleet["node_counts"]["open"] == 4
    children = demo.children()

    os.kill(int(demo.printed("run: kill")), signal.SIGTERM)

    assert demo.finish() == 0, demo.output
    demo.assert_nothing_is_left(children)


def test_the_playgrounds_examples_show_what_they_promise(start_demo):
    demo = start_demo("--keep", "--nodes=5", "--racks=2", "--board=hgx-b200", "--resource=a.io/gpu")
    demo.read_until("To stop it")
    cluster = ("--kubeconfig", demo.printed("Kubeconfig"))

    def cause(subject):
        return json.loads(fabricfit("explain", subject, "-o", "json", *cluster))["cause"]

    demo.kubectl("apply -f gang.yaml")
    assert demo.wait_running("job-name=pretrain", 3) == ["hgx-1", "hgx-2", "hgx-3"]
    assert cause("job/too-large") == "gang"
    demo.kubectl("delete -f gang.yaml --cascade=foreground")

    demo.kubectl("apply -f preemption-1.yaml -f defrag-1.yaml")
    demo.wait_running("app=background", 4)
    assert demo.wait_running("app=inference", 2) == ["hgx-1", "hgx-2"]
    demo.kubectl("apply -f preemption-2.yaml -f defrag-2.yaml")
    assert demo.wait_running("job-name=urgent", 1) == ["hgx-5"]
    demo.wait_running("app=background", 2)
    assert cause("job/whole-node") == "fragmented"
    fabricfit("defrag", "--apply", *cluster)
    demo.wait_running("job-name=whole-node", 1)
    assert len(set(demo.wait_running("app=inference", 2))) == 1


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
