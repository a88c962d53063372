"""Dashboards and scripts that were written for an earlier release still find what they read."""

import json

import pytest

from extender.lab import manifests
from extender.plugin.metrics import Metrics
from extender.records.nodes import read_node
from extender.records.pods import read_pod
from extender.serve.assembly import assemble
from extender.serve.settings import ServeSettings
from extender.web.gauges import FleetCollector
from tests.cli.commands import fabricfit
from tests.compat.frozen import FOLDER, RELEASES, frozen
from tests.e2e.verbs import occupy

STORED = frozen("annotations.yaml")


def series():
    """Each metric of the extender and the plugin, as `type name label...`."""
    every_part = frozen("serve.yaml")
    del every_part["nvlink"]["ca_file"]
    every_part["composable"]["give_back"] = True
    extender = assemble(None, ServeSettings(**every_part), lambda: 0).extender
    extender.ledger.observe_node(read_node(manifests.node("a", annotations=STORED["node"])))
    extender.ledger.observe_pod(read_pod(manifests.pod("p", 2)), 0)
    for family in FleetCollector(extender.ledger, lambda: 0).collect():
        yield " ".join([family.type, family.name, *sorted(family.samples[0].labels)])
    for registry in (extender.metrics.registry, Metrics().registry):
        # A metric shows its labels only once it has been used, so the public view will not do.
        for metric in registry._collector_to_names:
            (family,) = metric.describe()
            yield " ".join([family.type, family.name, *sorted(metric._labelnames)])


@pytest.mark.parametrize("release", RELEASES)
def test_each_metric_keeps_its_name_type_and_labels(release, monkeypatch):
    monkeypatch.chdir(FOLDER)
    assert set(frozen("metrics.yaml", release)) - set(series()) == set()


def keys(value, path=""):
    """Each value's place as jq writes it, and its type."""
    if isinstance(value, dict):
        inside = (keys(item, f"{path}.{key}") for key, item in value.items())
        return {f"{path or '.'} object"}.union(*inside)
    if isinstance(value, list):
        return {f"{path} list"}.union(*(keys(item, f"{path}[]") for item in value))
    kinds = {bool: "boolean", str: "text", int: "number", float: "number"}
    return {path if value is None else f"{path} {kinds[type(value)]}"}


@pytest.fixture
def run(lab, monkeypatch):
    """In a cluster with the frozen node, and a pod that waits for a move."""
    lab.add_node("a", annotations=STORED["node"], labels={"nvidia.com/gpu.clique": "rack"})
    for node in "bc":
        lab.add_node(node)
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "r", "uid": "r"}
    movable = {
        "annotations": {"fabricfit.io/movable": "true"},
        "metadata": {"ownerReferences": [owner | {"controller": True}]},
    }
    lab.create_pod("mover", 1, **movable)
    lab.bind("mover", "b", "0")
    occupy(lab, "c", "0")
    lab.create_pod("big", 8)
    lab.create_pod("member", 2, annotations=STORED["pod"])
    monkeypatch.setenv("KUBECONFIG", str(lab.kubeconfig))
    monkeypatch.chdir(FOLDER)

    def run(line):
        exit_code = 1 if line.startswith("doctor") else 0  # It finds no kubelet here.
        return keys(json.loads(fabricfit(*line.split(), "--output", "json", exit_code=exit_code)))

    return run


def test_each_commands_json_keeps_its_keys_and_their_types(run):
    for line in frozen("json-keys.yaml"):
        old = {key for each in RELEASES for key in frozen("json-keys.yaml", each).get(line, ())}
        new = run(line)
        assert old - new - {each.split()[0] for each in new} == set(), line
