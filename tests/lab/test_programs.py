import subprocess
import sys

import psutil
import pytest

from extender.lab import LabError, binaries, wait_for
from extender.lab.processes import Process, ProcessGroup

PARENT = """
import pathlib, sys
from extender.lab.processes import Process, ProcessGroup
group = ProcessGroup()
for name in ("awake", "frozen"):
    child = Process(name, ["sleep", "600"], group=group, folder=pathlib.Path(sys.argv[1]))
    child.start()
child.freeze()
print("started", flush=True)
input()
"""


@pytest.fixture
def process(tmp_path):
    group = ProcessGroup()
    yield lambda *command, **options: Process("p", command, group=group, folder=tmp_path, **options)
    group.close()


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_children_die_with_a_parent_that_is_killed(tmp_path):
    command = [sys.executable, "-c", PARENT, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        assert parent.stdout.readline() == b"started\n"
        children = psutil.Process(parent.pid).children()
        assert len(children) == 3

        parent.kill()

    wait_for(lambda: not any(map(is_alive, children)), "the children to die")


def test_a_frozen_process_can_be_restarted_and_keeps_its_log(process):
    child = process("sh", "-c", "echo up; exec sleep 600")
    child.start()
    wait_for(child.log, "its first line")
    child.freeze()
    wait_for(lambda: psutil.Process(child.pid).status() == psutil.STATUS_STOPPED, "it to freeze")

    child.restart()

    wait_for(lambda: child.log() == "up\nup\n", "its second line")
    child.kill()
    assert child.exit_code == -9


def test_a_process_that_exits_before_it_is_ready_shows_its_log(process):
    child = process("sh", "-c", "echo bad flag; exit 3", ready=lambda: False)

    with pytest.raises(LabError, match="p exited with 3:\nbad flag"):
        child.start()


def test_a_named_folder_replaces_fetching(tmp_path, monkeypatch):
    monkeypatch.setenv("FABRICFIT_LAB_BIN", str(tmp_path))
    (tmp_path / "etcd").touch(mode=0o755)

    assert binaries.binary("etcd") == tmp_path / "etcd"
    with pytest.raises(LabError, match=r"no program .*/kube-apiserver; put it there"):
        binaries.kubernetes_binary("kube-apiserver")


@pytest.mark.parametrize(("typed", "version"), [("", "1.34"), (" v1.30 ", "1.30")])
def test_the_release_is_read_as_people_type_it(monkeypatch, typed, version):
    monkeypatch.setenv("FABRICFIT_LAB_KUBERNETES", typed)

    assert binaries.kubernetes_version() == version


def test_an_unreadable_release_is_refused(monkeypatch):
    monkeypatch.setenv("FABRICFIT_LAB_KUBERNETES", "latest")

    with pytest.raises(LabError, match=r"is 'latest'; give a release such as 1\.34"):
        binaries.kubernetes_version()
