"""Builds the guest's kernel, initramfs and disk, once. Nothing in them is run on the host."""

import fcntl
import hashlib
import io
import json
import shutil
import tarfile
import tempfile
from pathlib import Path

from extender.lab import binaries
from tests.guest import debian

FILES = Path(__file__).with_name("files")
WORKLOAD_IMAGE = "guest.invalid/workload:1"

_SANDBOX_IMAGE = "guest.invalid/sandbox:1"
_PACKAGES = ["busybox-static", "runc", "libc6", "libseccomp2", "libexpat1", "libsqlite3-0"]
_FOR_PYTHON = "libstdc++6 libgcc-s1 zlib1g libssl3 libffi8 libbz2-1.0 liblzma5 libuuid1"
_NETWORK_PLUGINS = ("loopback", "ptp", "host-local")
# Each comes after those that it needs.
_MODULES = """
    virtio_ring virtio virtio_pci_modern_dev virtio_pci_legacy_dev virtio_pci
    virtio_blk virtio_console virtio-rng failover net_failover virtio_net veth
    crc32c_generic crc16 jbd2 mbcache ext4 overlay netfs fscache 9pnet 9pnet_virtio 9p
"""


def build():
    """Returns the folder that holds `kernel`, `initramfs` and `disk`."""
    kubelet = binaries.kubernetes_binary("kubelet", "kubernetes-node")
    home = binaries.cache_folder() / "guest"
    home.mkdir(parents=True, exist_ok=True)
    image = home / f"image-{binaries.kubernetes_version()}"
    stamp, recipe = image / "recipe", _fingerprint(kubelet)
    with (home / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not stamp.exists() or stamp.read_text() != recipe:
            parts = _parts(home)
            shutil.rmtree(image, ignore_errors=True)
            image.mkdir()
            with tempfile.TemporaryDirectory(dir=home) as scratch:
                _write_initramfs(parts, Path(scratch, "initramfs"), image / "initramfs")
                _write_disk(parts, kubelet, Path(scratch, "root"), image / "disk")
            shutil.copy(next(parts.glob("kernel/boot/vmlinuz-*")), image / "kernel")
            stamp.write_text(recipe)
    return image


def system_tree():
    """Debian's C libraries and BusyBox, as unpacked for the guest."""
    build()
    return _parts(binaries.cache_folder() / "guest") / "system"


def _fingerprint(kubelet):
    sources = [Path(__file__), *sorted(FILES.iterdir())]
    recipe = b"".join(source.read_bytes() for source in sources)
    return f"{hashlib.sha256(recipe).hexdigest()} {kubelet.stat().st_size}"


def _parts(home):
    """The unpacked packages. containerd is Debian 13's, since 1.6 silently ignores CDI."""
    packages = [*_PACKAGES, *_FOR_PYTHON.split()]
    parts = home / f"parts-{hashlib.sha256(' '.join(packages).encode()).hexdigest()[:8]}"
    if not parts.exists():
        with tempfile.TemporaryDirectory(dir=home) as scratch:
            archive, draft = debian.Archive(Path(scratch, "apt")), Path(scratch, "parts")
            draft.mkdir()
            archive.unpack([archive.kernel_package()], draft / "kernel")
            archive.unpack(packages, draft / "system")
            archive.unpack(["containerd"], draft / "containerd", debian.NEXT_RELEASE)
            archive.unpack(["containernetworking-plugins"], draft / "network")
            draft.rename(parts)
    return parts


def _write_initramfs(parts, tree, target):
    _install(parts / "system/bin/busybox", tree / "bin/busybox")
    _install(FILES / "early-init", tree / "init")
    modules = {module.stem: module for module in parts.glob("kernel/lib/modules/**/*.ko")}
    for place, name in enumerate(_MODULES.split()):
        _install(modules[name], tree / f"modules/{place:02}-{name}.ko")
    names = "\n".join(str(path.relative_to(tree)) for path in sorted(tree.rglob("*")))
    debian.run("cpio", "--create", "--format=newc", "-O", target, input=names, cwd=tree)


def _write_disk(parts, kubelet, tree, target):
    """Programs go in /sbin, because the host's /usr is mounted if Python lives there."""
    shutil.copytree(parts / "system", tree, symlinks=True)
    runtime = [parts / "containerd/usr/bin" / name for name in ("containerd", "ctr")]
    runtime += [parts / "containerd/usr/bin/containerd-shim-runc-v2", tree / "usr/sbin/runc"]
    for program in [*runtime, kubelet, FILES / "init"]:
        _install(program, tree / "sbin" / program.name)
    (tree / "bin/sh").symlink_to("busybox")
    _install(FILES / "containerd.toml", tree / "etc/containerd/config.toml")
    _install(FILES / "kubelet.yaml", tree / "etc/kubelet.yaml")
    _install(FILES / "pods.conflist", tree / "etc/cni/net.d/pods.conflist")
    for name in _NETWORK_PLUGINS:
        _install(parts / "network/usr/lib/cni" / name, tree / "opt/cni/bin" / name)
    (tree / "images.tar").write_bytes(_container_images(tree / "bin/busybox"))
    debian.make_disk(tree, target)


def _container_images(busybox):
    programs = {"bin/busybox": busybox.read_bytes(), "workload": (FILES / "workload").read_bytes()}
    layer = tar(programs, links={f"bin/{name}": "busybox" for name in ("sh", "sleep")})
    commands = {_SANDBOX_IMAGE: ["/bin/sleep", "1000000"], WORKLOAD_IMAGE: ["/workload"]}
    return saved({tag: (layer, {"Entrypoint": command}) for tag, command in commands.items()})


def saved(images):
    """As `docker save` would write them. Each tag has its one layer and its configuration."""
    files, manifest = {}, []
    for number, (tag, (layer, config)) in enumerate(images.items()):
        digest = hashlib.sha256(layer).hexdigest()
        rootfs = {"type": "layers", "diff_ids": [f"sha256:{digest}"]}
        record = {"architecture": "amd64", "os": "linux", "config": config, "rootfs": rootfs}
        files |= {f"{digest}.tar": layer, f"{number}.json": json.dumps(record).encode()}
        entry = {"Config": f"{number}.json", "RepoTags": [tag], "Layers": [f"{digest}.tar"]}
        manifest.append(entry)
    return tar(files | {"manifest.json": json.dumps(manifest).encode()})


def tar(files, links=None):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(content), 0o755
            archive.addfile(entry, io.BytesIO(content))
        for name, target in (links or {}).items():
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname = tarfile.SYMTYPE, target
            archive.addfile(entry)
    return buffer.getvalue()


def _install(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)
    target.chmod(0o755)
