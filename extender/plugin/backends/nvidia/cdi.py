"""Reads CDI specs as a container runtime does, and writes the plugin's own. Calls may block."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from extender.plugin.backends.nvidia.host import Host
from extender.plugin.backends.nvidia.problem import Problem
from extender.plugin.backends.nvidia.vfio import SHARED_NODES
from extender.runtime.durable import replace_file
from extender.runtime.errors import UserError
from extender.runtime.files import Stamp, read_mapping, stamp

STATIC_DIR = Path("/etc/cdi")

_VERSION = "0.5.0"  # The first that lets a device's name start with a digit.


class Definition(NamedTuple):
    file: Path
    nodes: frozenset[str]  # The device's own, as the container sees them.
    needs: frozenset[str]  # The host's files without which the container cannot be created.


def definitions(folder: Path, kind: str) -> dict[str, list[Definition]]:
    """By device name. One that has two definitions in a folder resolves to neither."""
    found: dict[str, list[Definition]] = {}
    for file in [*sorted(folder.glob("*.json")), *sorted(folder.glob("*.yaml"))]:
        if file.is_file():
            for name, definition in _read(file, stamp(file), kind).items():
                found.setdefault(name, []).append(definition)
    return found


def defined_by_others(folder: Path, kind: str, own: Path) -> dict[str, Definition]:
    found = definitions(folder, kind)
    return {name: each for name in found for each in found[name] if each.file != own}


def readable_folder(host: Host, cdi_dir: Path) -> Path:
    """A pod that only reads the specs needs no mount of its own for them."""
    return cdi_dir if cdi_dir.is_dir() else host.path(cdi_dir)


class Resolver:
    """Says why a runtime would fail on a CDI name. Each instance reads the specs afresh."""

    def __init__(self, host: Host, cdi_dir: Path) -> None:
        static_dir, dynamic_dir = host.path(STATIC_DIR), readable_folder(host, cdi_dir)
        self._host = host
        self._has: Callable[[str], bool] = lru_cache(maxsize=None)(host.has)
        self._defined = lru_cache(maxsize=None)(
            lambda kind: definitions(static_dir, kind) | definitions(dynamic_dir, kind)
        )

    def fault(self, device: str, node: str | None = None) -> str | None:
        """`device` is VENDOR/CLASS=NAME, and `node` is one that it must give the container."""
        kind, _, name = device.partition("=")
        if not (found := self._defined(kind).get(name)):
            return f"no CDI spec defines {device}"
        files = [self._host.on_host(str(each.file)) for each in found]
        if len(found) > 1:
            return f"the CDI specs {' and '.join(files)} both define {device}"
        if node and node not in found[0].nodes:
            return f"the CDI spec {files[0]} does not give it its device node, {node}"
        if gone := sorted(path for path in found[0].needs if not self._has(path)):
            return f"the CDI spec {files[0]} names {gone[0]}, which the host does not have"
        return None


def write_spec(path: Path, spec: Mapping[str, Any]) -> None:
    try:
        if spec["devices"]:
            replace_file(path, json.dumps(spec, indent=1).encode())
        else:
            path.unlink(missing_ok=True)  # A spec without devices is invalid.
    except OSError as error:
        raise Problem(
            f"cannot write the CDI spec {path} ({error.strerror})",
            "mount the host's CDI folder writable, or correct cdi_dir",
        ) from error


def kata_spec_path(folder: Path, kind: str) -> Path:
    return folder / f"fabricfit-{kind.replace('/', '-')}.json"


def publish(folder: Path, kind: str, devices: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """Write the spec through which Kata turns the kubelet's device ids into vfio nodes.

    Whatever an earlier plugin's spec still defines is left to it. Returns the devices that Kata
    would then resolve wrongly, with the reason.
    """
    path = kata_spec_path(folder, kind)
    others = defined_by_others(folder, kind, path)
    entries = [
        {"name": name, "containerEdits": {"deviceNodes": [{"path": node} for node in nodes]}}
        for name, nodes in devices.items()
        if name not in others
    ]
    write_spec(path, {"cdiVersion": _VERSION, "kind": kind, "devices": entries})
    return misdefined(folder, kind, devices)


def misdefined(folder: Path, kind: str, devices: Mapping[str, Sequence[str]]) -> dict[str, str]:
    others = defined_by_others(folder, kind, kata_spec_path(folder, kind))
    return {
        name: f"{others[name].file} gives it other device nodes; delete that file"
        for name, nodes in devices.items()
        if name in others and others[name].nodes - SHARED_NODES != set(nodes) - SHARED_NODES
    }


@lru_cache(maxsize=64)
def _read(file: Path, _stamp: Stamp, kind: str) -> dict[str, Definition]:
    try:
        spec = read_mapping(file)
        shared = frozenset(_host_files(spec.get("containerEdits") or {}))
        return {
            str(device["name"]): Definition(
                file,
                frozenset(node["path"] for node in device["containerEdits"].get("deviceNodes", ())),
                shared.union(_host_files(device["containerEdits"])),
            )
            for device in (spec["devices"] if spec["kind"] == kind else ())
        }
    except (UserError, KeyError, TypeError, AttributeError):
        return {}  # The container runtime cannot use it either.


def _host_files(edits: Mapping[str, Any]) -> Iterator[str]:
    # A node whose numbers the spec gives is made from those, with no look at the host.
    nodes = [node for node in edits.get("deviceNodes") or () if not node.get("major")]
    paths = [node.get("hostPath") or node["path"] for node in nodes]
    paths += [mount["hostPath"] for mount in edits.get("mounts") or ()]
    paths += [hook["path"] for hook in edits.get("hooks") or ()]
    return (path for path in paths if path.startswith("/"))
