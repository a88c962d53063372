"""Programs that the lab runs, fetched from conda-forge on first use."""

import asyncio
import fcntl
import os
import re
import sys
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import rattler

from extender.lab.errors import LabError

CHANNEL = "conda-forge"
DEFAULT_KUBERNETES = "1.34"
VERSION_VARIABLE = "FABRICFIT_LAB_KUBERNETES"
FOLDER_VARIABLE = "FABRICFIT_LAB_BIN"


def kubernetes_version() -> str:
    """The release to run, such as "1.34"."""
    typed = os.environ.get(VERSION_VARIABLE, "").strip() or DEFAULT_KUBERNETES
    if not re.fullmatch(r"v?1\.\d+(\.\d+)?", typed):
        raise LabError(f"{VERSION_VARIABLE} is {typed!r}; give a release such as 1.34")
    return typed.removeprefix("v")


def kubernetes_binary(name: str, package: str = "kubernetes-server") -> Path:
    """A program of the chosen release. The kubelet is in kubernetes-node, kubectl in -client."""
    return binary(name, package, kubernetes_version())


def binary(name: str, package: str | None = None, version: str | None = None) -> Path:
    """The program from the folder that FABRICFIT_LAB_BIN names, or else from a conda package."""
    if folder := os.environ.get(FOLDER_VARIABLE):
        path = Path(folder).expanduser().absolute() / name
        remedy = f"put it there, or unset {FOLDER_VARIABLE} to have it fetched"
    else:
        prefix = fetch(package or name, version)
        path = prefix / "bin" / name
        remedy = f"delete {prefix} to have it fetched again"
    if not os.access(path, os.X_OK):
        raise LabError(f"there is no program {path}; {remedy}")
    return path


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fabricfit"


def fetch(package: str, version: str | None = None) -> Path:
    """Installs a conda package and what it needs, once, and returns the prefix."""
    prefix = cache_folder() / "lab" / (f"{package}-{version}" if version else package)
    complete = prefix / ".complete"
    if complete.exists():
        return prefix
    spec = f"{package} {version}.*" if version else package
    try:
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with (prefix.parent / f"{prefix.name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not complete.exists():
                print(f"Fetching {spec} from {CHANNEL} into {prefix}", file=sys.stderr)
                _run_aside(_install(spec, prefix))
                complete.touch()
    except Exception as error:  # rattler's exceptions share no base class.
        raise LabError(
            f"could not fetch {spec} from {CHANNEL}: {error}. Check the network, or set "
            f"{FOLDER_VARIABLE} to a folder that holds the programs"
        ) from error
    return prefix


def _run_aside(work: Coroutine[None, None, None]) -> None:
    """Runs it on another thread, since this one may be inside an event loop. Ctrl-C cancels it."""
    with closing(asyncio.new_event_loop()) as loop, ThreadPoolExecutor(1) as pool:
        task = loop.create_task(work)
        try:
            pool.submit(loop.run_until_complete, task).result()
        finally:
            loop.call_soon_threadsafe(task.cancel)


async def _install(spec: str, prefix: Path) -> None:
    platform = rattler.VirtualPackage.detect()
    records = await rattler.solve([CHANNEL], [spec], virtual_packages=platform)
    await rattler.install(records, prefix, show_progress=sys.stderr.isatty())
