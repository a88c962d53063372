"""The images of the chart's pods, as trees of files on a disk of the guest.

Unpacking them from an archive would take minutes under emulation. So containerd imports an image
whose only layer holds a marker, and the tree is then mounted over that layer.
"""

import json
import os
import shlex
import shutil
import sys
import sysconfig
from pathlib import Path

from extender.lab import binaries
from tests.deploy import dockerfile
from tests.guest import debian, image

REGISTRY = "guest.invalid"

_PYTHON = f"python{sysconfig.get_python_version()}"
_PATH = "/usr/local/bin:/usr/bin:/bin"
_LAYERS = "/var/lib/containerd/io.containerd.snapshotter.v1.overlayfs/snapshots/*/fs"
_IMPORT_EVERYTHING = """
import contextlib, importlib, pkgutil, extender
for module in pkgutil.walk_packages(extender.__path__, "extender.", onerror=lambda name: None):
    if not module.name.endswith("__main__"):
        with contextlib.suppress(ImportError):  # The lab's extras are not installed.
            importlib.import_module(module.name)
"""


class ChartImages:
    needs = ()

    def __init__(self, scratch):
        self.folder, self.disk = scratch / "images", scratch / "disk"
        self.base = self.folder / "base"
        """What the Dockerfile expects of BASE: Debian's libraries, a shell, Python and pip."""
        _write_base(self.base)
        _write_fabricfit(self.base, self.folder / "fabricfit")
        _write_scheduler(self.folder / "kube-scheduler")
        debian.make_disk(self.folder, self.disk)

    def load(self, guest, version):
        """`version` is the control plane's, which the chart takes for the scheduler's tag."""
        own = {
            "Env": shlex.split(*dockerfile.steps("ENV")),
            "User": dockerfile.steps("USER")[0],
            "Entrypoint": json.loads(*dockerfile.steps("ENTRYPOINT")),
        }
        own["Env"] = [each.replace("$PATH", _PATH) for each in own["Env"]]
        images = {
            "fabricfit": ("0.2.0", own),
            "kube-scheduler": (f"v{version}", {"Env": [f"PATH={_PATH}"]}),
        }
        archive = guest.folder / "images.tar"
        archive.write_bytes(
            image.saved(
                {
                    f"{REGISTRY}/{name}:{tag}": (image.tar({f"is-{name}": b""}), config)
                    for name, (tag, config) in images.items()
                }
            )
        )
        guest.shell(f"ctr --namespace k8s.io images import {shlex.quote(str(archive))}")
        for name in images:
            tree = shlex.quote(str(self.folder / name))
            guest.shell(f"mount -o bind {tree} $(dirname {_LAYERS}/is-{name})")


def _write_base(tree):
    """This machine's Python goes under /usr/local, where the official image has its own."""
    shutil.copytree(image.system_tree(), tree, symlinks=True)
    (tree / "bin/sh").symlink_to("busybox")
    (tree / "tmp").mkdir()
    (tree / "tmp").chmod(0o1777)
    local = tree / "usr/local"
    unused = shutil.ignore_patterns("site-packages", "test", "config-*", "*.opt-?.pyc", "idlelib")
    shutil.copytree(sysconfig.get_path("stdlib"), local / "lib" / _PYTHON, ignore=unused)
    pip = Path(sysconfig.get_path("purelib"), "pip")
    shutil.copytree(pip, local / "lib" / _PYTHON / "site-packages/pip")
    (local / "bin").mkdir()
    shutil.copy(Path(sys.executable).resolve(), local / "bin" / _PYTHON)
    (local / "bin/python").symlink_to(_PYTHON)
    if sysconfig.get_config_var("Py_ENABLE_SHARED"):
        library = Path(*sysconfig.get_config_vars("LIBDIR", "INSTSONAME"))
        if library.exists():
            shutil.copy(library, tree / "usr/lib")


def _write_fabricfit(base, tree):
    """The Dockerfile's last stage, with the virtual environment pointed at its place there."""
    shutil.copytree(base, tree, symlinks=True, copy_function=os.link)
    prefix = tree / dockerfile.PREFIX.lstrip("/")
    dockerfile.install(prefix)
    compiling = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": ""}
    debian.run(prefix / "bin/python", "-c", _IMPORT_EVERYTHING, env=compiling, cwd=tree)
    (prefix / "pyvenv.cfg").write_text("home = /usr/local/bin\n")
    for link in prefix.glob("bin/python*"):
        link.unlink()
        link.symlink_to("/usr/local/bin/python")
    program = prefix / "bin/fabricfit"
    program.write_text(program.read_text().replace(str(prefix), dockerfile.PREFIX))


def _write_scheduler(tree):
    """Unlike upstream's, conda-forge's build needs the C library."""
    shutil.copytree(image.system_tree(), tree, symlinks=True)
    shutil.copy(binaries.kubernetes_binary("kube-scheduler"), tree / "usr/bin")
