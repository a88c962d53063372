"""A file or a tool's output that has gone wrong gets a short error of ours, and no traceback."""

import asyncio
import json
import subprocess
from contextlib import suppress

import pytest
import yaml
from hypothesis import example, given
from hypothesis import strategies as st
from typer.testing import CliRunner

from extender.cli.main import build_app
from extender.core.selector import Selector
from extender.core.units import parse_count, parse_duration
from extender.plugin.backends.ascend import output
from extender.plugin.backends.ascend.known_chips import load_known_chips
from extender.plugin.backends.fabric_manager.memory import Memory
from extender.plugin.backends.file.backend import FileBackend
from extender.plugin.backends.nvidia import cdi
from extender.plugin.backends.nvidia.module_maps import choose_map
from extender.plugin.backends.nvidia.problem import Problem
from extender.plugin.ownership import StateFile
from extender.plugin.pod_resources_client import KubeletLister
from extender.plugin.settings import PluginSettings
from extender.records.topology import Topology
from extender.runtime.errors import UserError
from extender.runtime.settings import load_settings
from extender.serve.settings import ServeSettings
from tests.doubles.npu_smi import AscendServer
from tests.limits.caps import capped
from tests.limits.mutations import (
    ODD_VALUES,
    each_value_replaced,
    fuzzing,
    spoilt_document,
    spoilt_text,
)


def complaint(read, path):
    try:
        read(path)
    except (UserError, Problem) as error:
        return str(error)
    return ""


def serve_settings(path):
    load_settings(ServeSettings, path)


def plugin_settings(path):
    load_settings(PluginSettings, path)


def topology_file(path):
    published = asyncio.run(FileBackend(path, None).discover()).topology
    assert Topology.parse(published.dump()) == published


def module_map(path):
    choose_map(path, "server", ["0000:19:00.0"])


def trace(path):
    words = ["simulate", str(path), "--board", "hgx-h100", "--nodes", "1"]
    CliRunner().invoke(build_app(words), words, catch_exceptions=False)


DOCUMENTS = {
    serve_settings: {
        "resources": ["a.b/c"],
        "node_selector": "pool in (a,b),!old",
        "listen": "127.0.0.1:1",
        "api_timeout": "10s",
        "room": {"starvation_share": 0.5},
        "gangs": {"max_size": 4},
        "nvlink": {"url": "https://nico.example.com", "org": "o", "site": "s"},
    },
    plugin_settings: {
        "backend": "nvml",
        "state_dir": "/var/lib/x",
        "fabric_manager": {"address": "127.0.0.1:6666", "ignored_xids": [13]},
        "ascend": {"family": "910B", "mounts": ["/a"]},
    },
    topology_file: {
        "version": 1,
        "resource": "a.b/c",
        "variables": {"A": "b"},
        "devices": [{"id": "0", "module": 1, "pci": "19:00.0", "deviceNodes": ["/dev/a"]}],
        "partitions": [{"id": 1, "devices": ["0"]}],
        "meshes": [{"cells": [["0"]], "sizes": [1]}],
    },
    module_map: {"server": {"0000:19:00.0": 2, "3b:00.0": 4}},
}
NVIDIA_SMI = "GPU 00000000:19:00.0\n    Module Id : 2\nGPU 00000000:3B:00.0\n    Module Id : 4\n"
TRACES = [
    "submit,duration,gpus,priority,expected_duration\n0,1:00:00,8,1,2h\n5,60.5,2,0,\n",
    "timestamp;duration;num_gpus\n2024-01-31 09:30:00;1,5;8\n31.01.2024 09:31;20;4\n",
    "num_gpu,gpu_milli,creation_time,scheduled_time,deletion_time\n8,1000,0,1,9\n1,500,2,3,4\n",
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("spoilt")


@pytest.mark.parametrize("read", DOCUMENTS)
@fuzzing(60)
@given(data=st.data())
def test_a_spoilt_document_is_read_or_refused(read, folder, data):
    sample = DOCUMENTS[read]
    texts = spoilt_text(json.dumps(sample), yaml.safe_dump(sample))
    (folder / "file").write_text(data.draw(texts | spoilt_document(sample).map(json.dumps)))
    complaint(read, folder / "file")


@pytest.mark.parametrize(("read", "samples"), [(module_map, [NVIDIA_SMI]), (trace, TRACES)])
@fuzzing(60)
@given(data=st.data())
def test_a_spoilt_text_is_read_or_refused(read, samples, folder, data):
    (folder / "file").write_text(data.draw(spoilt_text(*samples)))
    complaint(read, folder / "file")


@pytest.mark.parametrize("tag", ["bool", "int", "float", "timestamp", "binary"])
def test_a_yaml_tag_that_its_value_does_not_fit_is_refused(tag, tmp_path):
    (tmp_path / "file").write_text(f"always_score: !!{tag} ''")
    assert complaint(serve_settings, tmp_path / "file")


@fuzzing(150)
@given(spoilt_text("2", "2000m", "1e0", "1.5Ki", "1h30m", "2 days", "a=b,c notin (d,e),!f"))
def test_a_spoilt_quantity_duration_or_selector_is_read_or_refused(text):
    for parse, refusal in [(parse_count, "is "), (parse_duration, "is not a duration")]:
        try:
            assert 0 <= parse(text) < float("inf")
        except ValueError as error:
            assert refusal in str(error) and len(str(error)) < 800
    with suppress(ValueError):
        Selector.parse(text).matches({"a": "b"})


def test_spoilt_output_of_npu_smi_is_read_or_called_unreadable(tmp_path):
    server = AscendServer(tmp_path, "910C", range(2))
    server.occupy(0)
    calls = {
        "": output.read_addresses,
        "-m": output.read_map,
        "-t topo": output.read_links,
        "-t phyid-remap -p 0": output.read_remap,
        "-t health -i 0 -c 0": output.read_health,
        "-t proc-mem -i 0 -c 0": output.read_processes,
        "-t device-share -i 0 -c 0": output.read_share_flag,
    }
    samples = [
        subprocess.check_output([server.executable, "info", *call.split()], text=True)
        for call in calls
    ]

    @fuzzing(150)
    @given(spoilt_text(*samples))
    @example(f"Process id:{'9' * 5000} Process name:x Process memory")
    @example(f"NPU{'9' * 5000}\nNPU0 X")
    def check(text):
        for read in (*calls.values(), output.read_message, output.read_confirmation):
            with suppress(output.Unreadable):
                read(text)

    check()


def ownership(state):
    with suppress(UserError):  # A later version.
        asyncio.run(StateFile(state, "b").load())


STATE = {
    "partitions.json": (ownership, {"boot": "b", "active": [1], "owned": [1]}),
    "ascend-chips.json": (
        load_known_chips,
        {"family": "910B", "chips": [{"physical": 0, "slot": [0, 0], "logic": 0, "pci": "a"}]},
    ),
    "nvidia-board.json": (
        Memory,
        {"boot": "b", "gpus": [{"pci": "a", "module": 1, "id": "0"}], "partitions": {"1": [1]}},
    ),
}


@pytest.mark.parametrize("name", STATE)
@fuzzing(40)
@given(data=st.data())
def test_a_spoilt_state_file_does_not_stop_the_plugin(name, folder, data):
    load, sample = STATE[name][0], {"version": 1, **STATE[name][1]}
    texts = spoilt_text(json.dumps(sample)) | spoilt_document(sample).map(json.dumps)
    (folder / name).write_text(data.draw(texts))
    load(folder)


def checkpoint(folder, text):
    (folder / "device-plugins").mkdir(exist_ok=True)
    (folder / "device-plugins/kubelet_internal_checkpoint").write_text(text)
    found = asyncio.run(KubeletLister(folder, folder).checkpoint("a.b/c"))
    assert all(isinstance(name, str) for uid, ids in found.items() for name in (uid, *ids))
    return found


def cdi_spec(folder, text):
    (folder / "spec.json").write_text(text)
    return cdi.publish(folder, "a.b/c", {"0": ["/dev/vfio/0"]}).keys()


ENTRY = {"PodUID": "u", "ResourceName": "a.b/c", "DeviceIDs": {"-1": ["0", "1"]}}
ENTRIES = [ENTRY, ENTRY | {"DeviceIDs": {"0": ["2"]}}, ENTRY | {"PodUID": "v", "ResourceName": "x"}]
CDI_DEVICE = {"name": "0", "containerEdits": {"deviceNodes": [{"path": "/dev/vfio/1"}]}}
OTHERS_FILES = {
    checkpoint: ({"Data": {"PodDeviceEntries": ENTRIES}}, {"u": {"0", "1", "2"}}),
    cdi_spec: ({"kind": "a.b/c", "devices": [CDI_DEVICE]}, {"0"}),
}


@pytest.mark.parametrize("read", OTHERS_FILES)
def test_a_spoilt_file_of_another_program_is_read_or_passed_over(read, tmp_path):
    sample, expected = OTHERS_FILES[read]
    assert read(tmp_path, json.dumps(sample)) == expected
    for document in each_value_replaced(sample, ODD_VALUES):
        read(tmp_path, json.dumps(document))

    @fuzzing(60)
    @given(spoilt_text(json.dumps(sample)) | spoilt_document(sample).map(json.dumps))
    def check(text):
        read(tmp_path, text)

    check()


def bomb(level):
    """Ten times the size with each line."""
    lines = [f"k{n}: &k{n} {level.format(', '.join([f'*k{n - 1}'] * 10))}" for n in range(1, 12)]
    return "\n".join(["k0: &k0 {a: b}", *lines, "api_timeout: *k11", "version: *k11"])


def long_topology():
    ids = [f"{number:0128}" for number in range(64)]
    devices, partitions = [{"id": each} for each in ids], [{"devices": ids}] * 20
    return json.dumps(
        DOCUMENTS[topology_file] | {"devices": devices, "partitions": partitions, "meshes": []}
    )


def long_map():
    return json.dumps({f"{number:x}:00:00.0": number for number in range(100_000)})


PAST = {
    "size": (serve_settings, lambda: " " * (5 << 20), "larger than 4 MiB"),
    "aliases": (topology_file, lambda: bomb("[{}]"), "more than 50,000 values"),
    "merges": (serve_settings, lambda: bomb("{{<<: [{}]}}"), "more than 50,000 values"),
    "values": (serve_settings, lambda: "a: [" + "b," * 2_000_000 + "]", "more than 50,000 values"),
    "cycle": (serve_settings, lambda: "room: &a {room: *a}", "refers to itself"),
    "nesting": (serve_settings, lambda: "a: " + "[" * 100_000, "nested too deeply"),
    "JSON's nesting": (serve_settings, lambda: "[" * 100_000, "nested too deeply"),
    "record": (topology_file, long_topology, "larger than 128 KiB"),
    "module map": (module_map, long_map, "lacks 0000:19:00.0"),
}


@pytest.mark.parametrize("limit", PAST)
def test_past_a_limit_a_file_is_refused_within_the_caps(limit, tmp_path):
    read, content, expected = PAST[limit]
    (tmp_path / "file").write_text(content())
    assert expected in capped(complaint, read, tmp_path / "file")
