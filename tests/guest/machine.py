"""The guest: an emulated machine whose only way out is the lab's API server."""

import select
import shlex
import socket
import time
from contextlib import contextmanager

import httpx
import yaml

from extender.lab import LabError, binaries, wait_for
from tests.guest import image

NODE = "hgx"
PATIENCE = 300.0
"""Seconds. Emulation on a busy host can be many times slower than on a quiet one."""

_NETWORK = "net=10.96.0.0/16,host=10.96.1.2,dns=10.96.1.3,dhcpstart=10.96.1.15"
_OWN_ADDRESS = "10.96.1.15"
_API_ADDRESS = "10.96.0.1:443"
"""That of the Service `kubernetes`, so that pods find the API server with no kube-proxy."""
_THROWAWAY_DISK = "format=raw,if=virtio,snapshot=on"
_MOUNT = "mount -t 9p -o trans=virtio,version=9p2000.L,msize=512000"


class Service:
    """A program in the guest. Its log is in the lab's folder, beside those of the host's."""

    def __init__(self, guest, name, command, env=None):
        self._guest, self._name = guest, name
        variables = [f"{key}={value}" for key, value in (env or {}).items()]
        self._command = shlex.join(["env", *variables, *map(str, command)])
        self._log = guest.folder / f"{name}.log"
        self.pid = None
        guest.services.append(self)

    @property
    def running(self):
        return self.pid is not None and self._guest.succeeds(f"kill -0 {self.pid}")

    def start(self):
        log = shlex.quote(str(self._log))
        self.pid = int(self._guest.shell(f"setsid {self._command} >>{log} 2>&1 & echo $!"))

    def stop(self, signal="TERM"):
        if self.running:
            self._guest.shell(f"kill -{signal} {self.pid}")
            wait_for(lambda: not self.running, f"{self._name} to end", PATIENCE)
        self.pid = None

    def kill(self):
        self.stop("KILL")

    def log(self):
        return self._log.read_text(errors="replace") if self._log.exists() else ""

    def wait_for(self, condition, what, patience=PATIENCE):
        """Waits for something that this program brings about, and gives up if it ends."""
        looks = 0

        def done():
            nonlocal looks
            looks += 1
            if looks % 30 == 0 and not self.running:  # Each look into the guest slows it.
                raise LabError(f"{self._name} has ended:\n{self.log()[-3000:]}")
            return condition()

        return wait_for(done, what, patience, explain=lambda: self.log()[-3000:])


class Guest:
    """It sees the lab's folder and programs, and the installation, at their paths here."""

    def __init__(self, lab, installation):
        self.folder = lab.folder
        self.services = []
        self._lab, self._installation = lab, installation
        constant = sorted({*installation.needs, binaries.cache_folder()})
        self._shares = dict.fromkeys(constant, "ro,cache=loose") | {lab.folder: "rw"}
        self.kubeconfig = self._write_kubeconfig()
        self.containerd = Service(self, "containerd", ["containerd"])
        flags = ["--config=/etc/kubelet.yaml", f"--kubeconfig={self.kubeconfig}"]
        # Gathering container statistics would take much of the emulated processor.
        flags += [f"--node-ip={_OWN_ADDRESS}", "--housekeeping-interval=1h"]
        self.kubelet = Service(self, "kubelet", ["kubelet", *flags])

    def power_on(self):
        command = self._qemu_command(image.build())
        with socket.create_server(str(self.folder / "agent"), family=socket.AF_UNIX) as listener:
            self._qemu = self._lab.run("qemu", command)
            listener.settimeout(PATIENCE)
            self._agent = self._lab.cleanup.enter_context(listener.accept()[0])
        self._await_boot()

    def start_node(self):
        self.containerd.start()
        self.shell("until [ -S /run/containerd/containerd.sock ]; do sleep 0.2; done")
        self.kubelet.start()
        self.shell("ctr --namespace k8s.io images import /images.tar")
        self.kubelet.wait_for(self._is_ready, "the node to be ready")

    def reboot(self):
        """As at a power cut, but with the disk in order. No program is started again."""
        self._send("sync; reboot -f")
        for service in self.services:
            service.pid = None
        self._await_boot()

    def shell(self, line):
        self._send(line)
        output, code = self._receive()
        if code:
            raise LabError(f"in the guest, {line} exited with {code}:\n{output}")
        return output

    def succeeds(self, line):
        self._send(line)
        return self._receive()[1] == 0

    def _send(self, line):
        self._agent.sendall(f"{line}\n".encode())

    def _receive(self):
        """See the end of files/init."""
        reply, deadline = b"", time.monotonic() + PATIENCE
        while b"\0" not in reply or not reply.endswith(b"\n"):
            if select.select([self._agent], [], [], 1)[0]:
                if not (more := self._agent.recv(1 << 16)):
                    raise LabError(f"QEMU has ended:\n{self._qemu.tail()}")
                reply += more
            elif time.monotonic() > deadline or "Kernel panic" in self._console():
                raise LabError(f"the guest does not answer; its console shows\n{self._console()}")
        output, _, code = reply.decode(errors="replace").rpartition("\0")
        return output, int(code)

    def _console(self):
        return (self.folder / "console.log").read_text(errors="replace")

    def _await_boot(self):
        self._receive()
        for number, (folder, options) in enumerate(self._shares.items()):
            place = shlex.quote(str(folder))
            self.shell(f"mkdir -p {place} && {_MOUNT},{options} share{number} {place}")
        place = shlex.quote(str(self._installation.folder))
        self.shell(f"mkdir -p {place} && mount -t ext4 -o noatime /dev/vdb {place}")

    def _is_ready(self):
        node = self._lab.api.find(f"/api/v1/nodes/{NODE}")
        conditions = node["status"].get("conditions", []) if node else []
        return any(each["type"] == "Ready" and each["status"] == "True" for each in conditions)

    def _write_kubeconfig(self):
        path = self._lab.write_kubeconfig()
        config = yaml.safe_load(path.read_text())
        route = {"server": f"https://{_API_ADDRESS}", "tls-server-name": "localhost"}
        config["clusters"][0]["cluster"] |= route
        path.write_text(yaml.safe_dump(config))
        return path

    def _qemu_command(self, built):
        relay = f"socat - TCP:127.0.0.1:{httpx.URL(self._lab.plane.url).port},nodelay"
        forward = _escape(f"tcp:{_API_ADDRESS}-cmd:{relay}")
        options = [
            ("-accel", "tcg,tb-size=512"),
            ("-machine", "q35"),
            ("-cpu", "Westmere"),
            ("-smp", "1"),  # On a busy host, a second processor spins waiting for the first.
            ("-m", "2048"),
            ("-display", "none"),
            ("-serial", f"file:{self.folder / 'console.log'}"),
            ("-kernel", built / "kernel"),
            ("-initrd", built / "initramfs"),
            ("-append", "console=ttyS0 quiet mitigations=off apparmor=0 cryptomgr.notests"),
            ("-drive", f"file={_escape(built / 'disk')},{_THROWAWAY_DISK}"),
            ("-drive", f"file={_escape(self._installation.disk)},{_THROWAWAY_DISK}"),
            ("-device", "virtio-rng-pci"),
            ("-netdev", f"user,id=net,{_NETWORK},restrict=on,ipv6=off,guestfwd={forward}"),
            ("-device", "virtio-net-pci,netdev=net,romfile="),
            ("-device", "virtio-serial-pci"),
            ("-chardev", f"socket,id=agent,path={_escape(self.folder / 'agent')}"),
            ("-device", "virtserialport,chardev=agent"),
        ]
        for number, (folder, mount) in enumerate(self._shares.items()):
            share = f"local,path={_escape(folder)},mount_tag=share{number},security_model=none"
            options.append(("-virtfs", share if mount == "rw" else f"{share},readonly=on"))
        return ["qemu-system-x86_64", "-nodefaults", *(word for pair in options for word in pair)]


@contextmanager
def logs_on_error(lab):
    """For a fixture, whose failure would not show them."""
    try:
        yield
    except Exception as error:
        for name, tail in lab.log_tails().items():
            error.add_note(f"End of the {name} log:\n{tail}")
        raise


def _escape(value):
    return str(value).replace(",", ",,")
