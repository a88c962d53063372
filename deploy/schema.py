"""The chart's values.schema.json. The names of settings come from the models that read them."""

from typing import Literal, get_args, get_origin

import yaml

from deploy.chart import CHART
from extender.lab.api import Json
from extender.plugin.settings import PluginSettings
from extender.runtime.settings import Section
from extender.serve.settings import ServeSettings

# The chart sets these itself, from values that its other parts follow too.
_SERVE_OWN = "kubeconfig listen read_only_listen tls lease resources scheduler_names node_selector"
_PLUGIN_OWN = "kubeconfig listen backend node_name kubelet_dir state_dir topology"

_TEXT: Json = {"type": "string"}
_FLAG: Json = {"type": "boolean"}
_MAP: Json = {"type": "object"}
_PORT: Json = {"type": "integer", "minimum": 1024, "maximum": 65535}
_STRINGS: Json = {"type": "object", "additionalProperties": _TEXT}
_LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"


def _record(**properties: Json) -> Json:
    return {"type": "object", "additionalProperties": False, "properties": properties}


def _list(item: Json, **limits: object) -> Json:
    return {"type": "array", "items": item, **limits}


def _matching(pattern: str, **limits: object) -> Json:
    return {"type": "string", "pattern": f"^({pattern})$", **limits}


def _named(name: Json, value: Json) -> Json:
    return {"type": "object", "propertyNames": name, "additionalProperties": value}


def _setting(kind: object) -> Json:
    """Durations, lists and addresses have many spellings, which start-up checks."""
    if isinstance(kind, type) and issubclass(kind, Section):
        return _settings(kind)
    if get_origin(kind) is Literal:
        return {"enum": list(get_args(kind))}
    return _FLAG if kind is bool else {}


def _settings(model: type[Section], without: str = "") -> Json:
    fields = (each for each in model.model_fields.items() if each[0] not in without.split())
    return _record(**{name: _setting(field.annotation) for name, field in fields})


_DOMAIN_NAME = _matching(rf"{_LABEL}(\.{_LABEL})*")
_RESOURCES = _record(requests=_MAP, limits=_MAP)
_IMAGE = _record(
    repository={**_TEXT, "minLength": 1},
    tag=_TEXT,
    digest=_matching("|sha256:[0-9a-f]{64}"),
    pullPolicy={"enum": ["Always", "IfNotPresent", "Never"]},
)
_PLATFORM: Json = {"enum": list(yaml.safe_load((CHART / "files/platforms.yaml").read_text()))}
_SELECTOR = _record(
    matchLabels=_STRINGS,
    matchExpressions=_list(
        _record(
            key=_TEXT,
            operator={"enum": ["In", "NotIn", "Exists", "DoesNotExist"]},
            values=_list(_TEXT),
        )
    ),
)
_POD = {
    "port": _PORT,
    "resources": _RESOURCES,
    "priorityClassName": _TEXT,
    "nodeSelector": _STRINGS,
    "tolerations": _list(_MAP),
    "affinity": _MAP,
    "podLabels": _STRINGS,
    "podAnnotations": _STRINGS,
    "extraEnv": _list(_MAP),
    "extraVolumes": _list(_MAP),
    "extraVolumeMounts": _list(_MAP),
}


def _plugin() -> Json:
    folders = dict.fromkeys(["kubelet", "state", "cdi", "ascendDriver"], _matching("/.+"))
    folders |= dict.fromkeys(["kubeletRootDir", "nvidiaLibraries"], _matching("|/.+"))
    module_map = {"type": ["object", "string"], "additionalProperties": {"type": "integer"}}
    return _record(
        enabled={"enum": [True, False, "auto"]},
        platform=_PLATFORM,
        backend=_setting(PluginSettings.model_fields["backend"].annotation),
        settings=_settings(PluginSettings, without=_PLUGIN_OWN),
        moduleMaps={"type": "object", "additionalProperties": module_map},
        topology=_MAP,
        hostNetwork=_FLAG,
        hostPaths=_record(**folders),
        runtimeClassName=_TEXT,
        seLinuxOptions=_record(user=_TEXT, role=_TEXT, type=_TEXT, level=_TEXT),
        maxUnavailable={"type": ["integer", "string"], "minimum": 1, "pattern": "^[1-9][0-9]*%$"},
        **_POD,
    )


def values_schema() -> Json:
    plugin = {"$ref": "#/definitions/plugin"}
    values = _record(
        image=_IMAGE,
        imagePullSecrets=_list(_record(name=_TEXT)),
        commonLabels=_STRINGS,
        platform=_PLATFORM,
        schedulerName=_DOMAIN_NAME,
        managedResources=_list(_matching(r"[a-z0-9.-]+/[\w.-]+"), minItems=1, uniqueItems=True),
        managedNodes=_TEXT,
        listenHost=_matching("[0-9a-f.:]+"),
        scheduler=_record(
            enabled=_FLAG,
            replicas={"type": "integer", "minimum": 0},
            image=_IMAGE,
            config=_record(
                parallelism={"type": "integer"},
                leaderElection=_record(
                    leaseDuration=_TEXT, renewDeadline=_TEXT, retryPeriod=_TEXT, resourceName=_TEXT
                ),
                clientConnection=_MAP,
                percentageOfNodesToScore={"type": "integer"},
                podInitialBackoffSeconds={"type": "integer"},
                podMaxBackoffSeconds={"type": "integer"},
                enableProfiling=_FLAG,
            ),
            profiles=_named(_DOMAIN_NAME, _MAP),
            extraArgs=_list(_TEXT),
            resources=_RESOURCES,
        ),
        extender=_record(
            settings=_settings(ServeSettings, without=_SERVE_OWN),
            tlsSecret=_TEXT,
            clusterIP=_TEXT,
            nvlinkTokenSecret=_TEXT,
            **_POD,
        ),
        plugins=_named(
            _matching(_LABEL, maxLength=20), {"allOf": [plugin], "required": ["backend"]}
        ),
        pluginDefaults=plugin,
        doctor=_record(nodes=_list(_DOMAIN_NAME), plugin=_TEXT, gpuOperatorNamespace=_DOMAIN_NAME),
        defrag=_record(enabled=_FLAG, schedule=_TEXT, extraArgs=_list(_TEXT), resources=_RESOURCES),
        admission=_record(
            guards=_FLAG,
            trustedUsers=_list(_TEXT),
            trustedGroups=_list(_TEXT),
            bypass=_record(action={"enum": ["warn", "deny", "ignore"]}, namespaceSelector=_MAP),
            inject=_record(enabled=_FLAG, namespaceSelector=_SELECTOR),
        ),
        networkPolicy=_record(enabled=_FLAG, readers=_list(_MAP)),
        monitoring=_record(
            podMonitor=_record(enabled=_FLAG, interval=_TEXT, labels=_STRINGS),
            prometheusRule=_record(enabled=_FLAG, labels=_STRINGS),
            dashboard=_record(enabled=_FLAG, labels=_STRINGS),
        ),
    )
    # A chart that depends on this one shares all of its own global values.
    registry = _matching(r"|[\w.-]+(:[0-9]+)?(/[\w.-]+)*/?")
    values["properties"]["global"] = _MAP | {"properties": {"imageRegistry": registry}}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        **values,
        "definitions": {"plugin": _plugin()},
    }
