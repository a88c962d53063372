"""Looks things up among the objects that the chart renders."""

import yaml


def find(objects, kind, name):
    return next(o for o in objects if (o["kind"], o["metadata"]["name"]) == (kind, name))


def file(objects, config_map, name):
    return yaml.safe_load(find(objects, "ConfigMap", config_map)["data"][name])


def pod_of(objects, kind="Deployment", name="fabricfit-scheduler"):
    return find(objects, kind, name)["spec"]["template"]
