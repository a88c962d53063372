"""Debian's packages: a few tools for the host, and the guest's parts, which are only unpacked."""

import os
import re
import shutil
import subprocess

from extender.lab import LabError

HOST_RELEASE = "bookworm"
NEXT_RELEASE = "trixie"
TOOLS = {
    "qemu-system-x86_64": "qemu-system-x86",
    "socat": "socat",
    "cpio": "cpio",
    "mke2fs": "e2fsprogs",
    "cc": "gcc libc6-dev",
}
_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    if done.returncode:
        raise LabError(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def find_tool(name):
    """An ordinary user's PATH leaves out /usr/sbin."""
    return shutil.which(name) or shutil.which(name, path="/usr/sbin")


def install_tools():
    missing = " ".join(packages for name, packages in TOOLS.items() if not find_tool(name)).split()
    if missing:
        _apt_get_as_root("update")
        _apt_get_as_root("install", "--yes", "--no-install-recommends", *missing)


def make_disk(tree, disk):
    run(find_tool("mke2fs"), "-q", "-t", "ext4", "-d", tree, disk, "4G")


class Archive:
    """The machine's mirror, read through lists of our own, so that its apt learns nothing new."""

    def __init__(self, folder):
        self._folder = folder
        (folder / "lists/partial").mkdir(parents=True)
        source = f"deb [signed-by={_KEYRING} target=Packages] {_mirror()}"
        lines = [f"{source} {release} main\n" for release in (HOST_RELEASE, NEXT_RELEASE)]
        (folder / "sources.list").write_text("".join(lines))
        settings = {
            "Dir::Etc::SourceList": folder / "sources.list",
            "Dir::Etc::SourceParts": "-",
            "Dir::State::Lists": folder / "lists",
            "Dir::State::Status": os.devnull,
            "Dir::Cache": folder,
            "Dir::Cache::PkgCache": "packages.bin",
            "Acquire::Retries": 3,
        }
        self._options = [f"-o{name}={value}" for name, value in settings.items()]
        run("apt-get", *self._options, "update", "--error-on=any")

    def kernel_package(self):
        record = run("apt-cache", *self._options, "show", f"linux-image-amd64/{HOST_RELEASE}")
        return re.search(r"^Depends: (\S+)", record, re.MULTILINE)[1]

    def unpack(self, packages, into, release=HOST_RELEASE):
        wanted = [f"{package}/{release}" for package in packages]
        run("apt-get", *self._options, "download", *wanted, cwd=self._folder)
        for file in self._folder.glob("*.deb"):
            run("dpkg-deb", "--extract", file, into)
            file.unlink()


def _mirror():
    def configured():
        criteria = ["Identifier: Packages", "Label: Debian", f"Codename: {HOST_RELEASE}"]
        return run("apt-get", "indextargets", "--format", "$(REPO_URI)", *criteria).split()

    if not configured():
        _apt_get_as_root("update")  # A fresh machine has no lists yet.
    if not (mirrors := configured()):
        raise LabError(f"apt has no source for Debian {HOST_RELEASE}; run this on Debian 12")
    return mirrors[0]


def _apt_get_as_root(*arguments):
    if not shutil.which("apt-get"):
        raise LabError("the guest is built from Debian's packages; run this on Debian 12")
    sudo = ["sudo"] if os.geteuid() else []
    run(*sudo, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", *arguments)
