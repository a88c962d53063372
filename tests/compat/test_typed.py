"""The files, variables, values and command lines written for an earlier release still work."""

import json
import re

import pytest
import typer

from deploy.chart import render
from extender.cli.main import build_app
from extender.plugin.backends.file.backend import FileBackend
from extender.plugin.settings import PluginSettings
from extender.runtime.settings import load_settings
from extender.serve.settings import ServeSettings
from extender.simulate.formats import read_trace
from tests.compat.frozen import FOLDER, RELEASES, frozen, leaves, lost

MODELS = {"serve": ServeSettings, "plugin": PluginSettings}
COMMANDS = [(each, name) for each in RELEASES for name in frozen("commands.yaml", each)]


@pytest.fixture(autouse=True)
def _paths_start_from_the_frozen_folder(monkeypatch):
    monkeypatch.chdir(FOLDER)


def changed_settings(release, command, file):
    settings = load_settings(MODELS[command], file).model_dump(mode="json")
    return lost(frozen("settings-as-read.yaml", release)[command], settings)


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("command", MODELS)
def test_a_settings_file_means_the_same(release, command):
    assert changed_settings(release, command, FOLDER.parent / release / f"{command}.yaml") == []


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("command", MODELS)
def test_each_setting_keeps_its_variable(release, command, monkeypatch):
    for path, value in leaves(frozen(f"{command}.yaml", release)).items():
        text = value if isinstance(value, str) else json.dumps(value)
        monkeypatch.setenv(f"FABRICFIT_{'__'.join(path).upper()}", text)
    assert changed_settings(release, command, None) == []


async def test_a_topology_file_gives_containers_the_same():
    backend = FileBackend(FOLDER / "topology.yaml", None)
    discover, grant = await backend.discover(), backend.container_edits(["0", "1"])
    assert (discover.topology.resource, discover.withheld) == ("example.com/card", {"1": "fan"})
    assert grant.variables == {"CARD_MODE": "fabric", "CARDS": "a,b"}
    assert list(grant.device_nodes) == ["/dev/cardctl", "/dev/card0", "/dev/card1"]


def test_a_trace_has_the_same_jobs():
    first, second = read_trace(FOLDER / "trace.csv").tasks
    job = first.workload
    assert (job.size, job.tenant, job.kind, job.duration, job.limit) == (8, "a", "Job", 7200, 10800)
    assert (first.runtime, first.priority, first.movable, second.submit) == (3600, 5, True, 60)


def test_every_chart_value_still_takes_effect():
    values = frozen("values.yaml")
    objects = render(values)
    marks = set(re.findall(r"my-[a-z-]+", json.dumps(values)))
    others = ["v1.34.1", "251m", "5Gi", "501m", "3Gi", '"51m"', "513Mi", "101m"]
    others += ['"imagePullPolicy": "Always"', '"imagePullPolicy": "Never"']
    others += ["=:::8081", "9611", "9612", "10.0.0.77", "7 * * * *", "17s"]
    others += ['"replicas": 3', '"maxUnavailable": 7', '"hostNetwork": true']
    text = json.dumps(objects)
    assert [mark for mark in (*marks, *others) if mark not in text] == []

    # Helm would replace an object that changed its name, and cannot change a selector at all.
    assert lost(frozen("chart-objects.yaml"), identities(objects)) == []


def test_the_chart_values_that_came_with_platforms_still_take_effect():
    values = frozen("values.yaml", "v0.2")
    text = json.dumps(render(values, kubernetes="1.36.0"))
    marks = {*re.findall(r"my-[a-z-]+", json.dumps(values)), "plugin-nvml", "gpu_operator"}
    assert [mark for mark in marks if mark not in text] == []


def identities(objects):
    return {
        f"{each['kind']}/{each['metadata']['name']}": each["spec"]["selector"]
        for each in objects
        if each["kind"] in ("Deployment", "DaemonSet", "Service")
    }


def test_the_chart_still_serves_a_scheduler_of_ones_own_and_pins_digests():
    digest = f"sha256:{'0' * 64}"
    values = {"scheduler": {"enabled": False}, "extender": {"tlsSecret": "my-certificate"}}
    text = json.dumps(render(values | {"image": {"digest": digest}}))
    assert "my-certificate" in text
    assert f"fabricfit@{digest}" in text


def parsed(name, words):
    """Each flag's value as text, and the arguments under the key `arguments`."""
    command = typer.main.get_command(build_app([name])).commands[name]
    values = command.make_context(name, list(words)).params
    found = {"arguments": []}
    for parameter in command.params:
        value = values[parameter.name]
        items = [str(each) for each in (value if isinstance(value, tuple | list) else [value])]
        if parameter.opts[0].startswith("-"):
            found |= dict.fromkeys(parameter.opts, " ".join(items))
        else:
            found["arguments"] += items
    return found


@pytest.mark.parametrize(("release", "name"), COMMANDS)
def test_each_flag_is_still_taken_and_has_the_same_default(release, name, monkeypatch):
    known = frozen("commands.yaml", release)[name]
    arguments = known.get("arguments", [])
    bare = parsed(name, arguments)
    assert lost(known.get("defaults", {}) | {"arguments": arguments}, bare) == []
    for flag, value in known["flags"].items():
        words = [flag] if value is True else [flag, value]
        assert parsed(name, [*arguments, *words])[flag] == str(value) != bare[flag]
    for variable, flag in known.get("variables", {}).items():
        monkeypatch.setenv(variable, "x")
        assert parsed(name, arguments)[flag] == "x"
