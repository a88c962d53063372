import shutil
import subprocess
from pathlib import Path

from extender.plugin.backends.nvidia.holders import Holders
from tests.doubles.sysfs import HostDouble


def test_a_real_process_holds_a_node_until_it_exits(tmp_path):
    host = HostDouble(tmp_path, "h200")
    holders = Holders(Path("/proc"), host.dev, lambda: 0.0)
    assert "/dev/vfio/40" not in holders.open_nodes()
    with (host.dev / "vfio/40").open() as node:
        guest = subprocess.Popen(["cat"], stdin=subprocess.PIPE, pass_fds=[node.fileno()])
    with guest:
        assert "/dev/vfio/40" in holders.open_nodes()
        (host.dev / "vfio/40").unlink()
        assert "/dev/vfio/40" in holders.open_nodes()
    assert "/dev/vfio/40" not in holders.open_nodes()


def test_a_young_process_is_read_at_every_look_and_an_old_one_by_the_sweep(tmp_path):
    host = HostDouble(tmp_path)
    host.spawn(70, "/dev/null")
    holders = Holders(host.proc, host.dev, lambda: 0.0)
    holders.open_nodes()
    host.spawn(71, "/dev/null")
    holders.open_nodes()
    host.spawn(70, "/dev/vfio/40")
    host.spawn(71, "/dev/vfio/41")
    assert holders.open_nodes() == {"/dev/vfio/41"}
    holders.sweep()
    assert holders.open_nodes() == {"/dev/vfio/40", "/dev/vfio/41"}


def test_a_dying_process_holds_its_nodes_until_it_is_a_zombie(tmp_path):
    host = HostDouble(tmp_path)
    host.spawn(70, "/dev/vfio/40")
    holders = Holders(host.proc, host.dev, lambda: 0.0)
    holders.open_nodes()
    shutil.rmtree(host.proc / "70/fd")
    assert holders.open_nodes() == {"/dev/vfio/40"}
    (host.proc / "70/stat").write_text("70 (qemu) Z 1\n")
    assert holders.open_nodes() == set()


def test_a_process_that_closes_a_node_and_lives_on_holds_nothing(tmp_path):
    host = HostDouble(tmp_path)
    host.spawn(70, "/dev/null", "/dev/vfio/40")
    holders = Holders(host.proc, host.dev, lambda: 0.0)
    assert holders.open_nodes() == {"/dev/vfio/40"}
    (host.proc / "70/fd/4").unlink()
    assert holders.open_nodes() == set()
