"""The CDI spec through which Kata turns the kubelet's device ids into device nodes."""

import json
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from extender.plugin.backends.nvidia.problem import Problem
from extender.plugin.backends.nvidia.vfio import SHARED_NODES
from extender.runtime.durable import replace_file
from extender.runtime.errors import UserError
from extender.runtime.files import Stamp, read_mapping, stamp

STATIC_DIR = Path("/etc/cdi")

_VERSION = "0.5.0"  # The first that lets a device's name start with a digit.


class Definition(NamedTuple):
    file: Path
    nodes: frozenset[str]


def spec_path(folder: Path, kind: str) -> Path:
    return folder / f"fabricfit-{kind.replace('/', '-')}.json"


def defined_by_others(folder: Path, kind: str) -> dict[str, Definition]:
    found: dict[str, Definition] = {}
    for file in [*sorted(folder.glob("*.json")), *sorted(folder.glob("*.yaml"))]:
        if file != spec_path(folder, kind) and file.is_file():
            found |= _definitions(file, stamp(file), kind)
    return found


def publish(folder: Path, kind: str, devices: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """Returns the devices that Kata would resolve wrongly, with the reason.

    A name that two specs define resolves to nothing. So whatever an earlier plugin's spec still
    defines is left to it.
    """
    path = spec_path(folder, kind)
    try:
        others = defined_by_others(folder, kind)
        entries = [
            {"name": name, "containerEdits": {"deviceNodes": [{"path": node} for node in nodes]}}
            for name, nodes in devices.items()
            if name not in others
        ]
        if entries:
            spec = {"cdiVersion": _VERSION, "kind": kind, "devices": entries}
            replace_file(path, json.dumps(spec, indent=1).encode())
        else:
            path.unlink(missing_ok=True)  # A spec without devices is invalid.
    except OSError as error:
        raise Problem(
            f"cannot write the CDI spec {path} ({error.strerror})",
            "mount the host's CDI folder writable, or correct cdi_dir",
        ) from error
    return misdefined(others, devices)


def misdefined(
    others: Mapping[str, Definition], devices: Mapping[str, Sequence[str]]
) -> dict[str, str]:
    return {
        name: f"{others[name].file} gives it other device nodes; delete that file"
        for name, nodes in devices.items()
        if name in others and not _same_gpu(others[name].nodes, nodes)
    }


def _same_gpu(theirs: frozenset[str], ours: Sequence[str]) -> bool:
    return theirs - SHARED_NODES == set(ours) - SHARED_NODES


@lru_cache(maxsize=64)
def _definitions(file: Path, _stamp: Stamp, kind: str) -> dict[str, Definition]:
    try:
        spec = read_mapping(file)
        return {
            str(device["name"]): Definition(
                file,
                frozenset(node["path"] for node in device["containerEdits"].get("deviceNodes", ())),
            )
            for device in (spec["devices"] if spec["kind"] == kind else ())
        }
    except (UserError, KeyError, TypeError, AttributeError):
        return {}  # The container runtime cannot use it either.
