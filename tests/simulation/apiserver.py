"""An API server in memory. A stored object is never changed, so clients can share it."""

import itertools
from typing import NamedTuple

from extender.kube.errors import ApiError
from extender.records.base import write_time
from tests.plugin.virtual import clock


class Change(NamedTuple):
    version: int
    kind: str
    old: dict | None
    new: dict | None


def merged(obj, patch):
    """A JSON merge patch."""
    result = dict(obj)
    for key, value in patch.items():
        if value is None:
            result.pop(key, None)
        else:
            result[key] = merged(obj.get(key, {}), value) if isinstance(value, dict) else value
    return result


def name_of(obj):
    return obj["metadata"]["name"]


def uid_of(obj):
    return obj["metadata"]["uid"]


def version_of(obj):
    return int(obj["metadata"]["resourceVersion"])


def node_of(pod):
    return pod["spec"].get("nodeName")


def is_finished(pod):
    return pod["status"]["phase"] in ("Succeeded", "Failed")


def is_terminating(pod):
    return "deletionTimestamp" in pod["metadata"]


def selects(selector, obj):
    for term in filter(None, selector.split(",")):
        field, value = term.split("=")
        part, key = field.removesuffix("!").split(".")
        if (obj[part].get(key) == value) == field.endswith("!"):
            return False
    return True


class ApiServer:
    def __init__(self, chance):
        kinds = "nodes pods leases poddisruptionbudgets namespaces persistentvolumes"
        self.objects = {kind: {} for kind in kinds.split()}
        self.version = self.compacted = 1
        self.changes = []
        """Those after the version `compacted`."""
        self.followers = {}
        """Callables that are told of each change, as an ordered set."""
        self.admission = []
        """Each is called with a verb and a pod that a client is about to change, and may refuse."""
        self._chance, self._lists, self._tokens = chance, {}, itertools.count()

    @property
    def pods(self):
        return self.objects["pods"]

    @property
    def nodes(self):
        return self.objects["nodes"]

    def store(self, kind, name, obj):
        """None deletes. A write that changes nothing makes no new version."""
        old = self.objects[kind].get(name)
        if obj == old:
            return old
        self.version += 1
        if obj is None:
            del self.objects[kind][name]
        else:
            obj = merged(obj, {"metadata": {"resourceVersion": str(self.version)}})
            self.objects[kind][name] = obj
        self.changes.append(change := Change(self.version, kind, old, obj))
        for follower in list(self.followers):
            follower(change)
        return obj

    def compact(self):
        self.compacted, self.changes = self.version, []
        self._lists.clear()

    def get(self, kind, name):
        if name not in self.objects[kind]:
            raise ApiError(404, f'{kind} "{name}" not found')
        return self.objects[kind][name]

    def patch(self, kind, name, patch):
        obj = self.get(kind, name)
        stated = patch.get("metadata", {})
        if stated.get("uid", uid_of(obj)) != uid_of(obj):
            raise ApiError(422, "metadata.uid: field is immutable")
        _require(obj, stated)
        return self.store(kind, name, merged(obj, patch))

    def delete_pod(self, name, uid, *, force=False):
        pod = self.get("pods", name)
        _require(pod, {"uid": uid})
        if force or not node_of(pod) or is_finished(pod):
            self.store("pods", name, None)
        elif not is_terminating(pod):
            self.patch("pods", name, {"metadata": {"deletionTimestamp": write_time(clock() + 30)}})

    def answer(self, method, path, params, body):
        match method, path.split("/")[3:]:
            case "GET", [*_, kind] if kind in self.objects:
                return self._page(kind, params)
            case "GET", [*_, "pods" | "nodes" | "leases" as kind, name]:
                return self.get(kind, name)
            case "PATCH", ["nodes" as kind, name] | [_, _, "pods" as kind, name, "status"]:
                if kind == "pods":
                    self.admit("status", name)
                return self.patch(kind, name, body)
            case "POST", [_, _, "pods", name, "binding"]:
                self.admit("binding", name)
                return self._bind(name, body)
            case "POST", [_, _, "pods", name, "eviction"]:
                return self._evict(name, body["deleteOptions"])
            case "POST", [_, _, "events"]:
                return body
        raise NotImplementedError(f"{method} {path}")

    def admit(self, verb, name):
        for judge in self.admission:
            judge(verb, self.get("pods", name))

    def _page(self, kind, params):
        """A page may be shorter than its limit, and all pages show one moment."""
        if token := params.get("continue"):
            if token not in self._lists:
                raise ApiError(410, "the continue token is too old")
            version, items = self._lists.pop(token)
        else:
            selector, version = params.get("fieldSelector", ""), self.version
            items = [obj for _, obj in sorted(self.objects[kind].items()) if selects(selector, obj)]
        size = min(int(params["limit"]), self._chance.choice([3, 12, 500]))
        metadata = {"resourceVersion": str(version)}
        if items[size:]:
            metadata["continue"] = token = str(next(self._tokens))
            self._lists[token] = version, items[size:]
        return {"metadata": metadata, "items": items[:size]}

    def _bind(self, name, binding):
        pod, stated = self.get("pods", name), binding["metadata"]
        _require(pod, stated)
        if node_of(pod):
            raise ApiError(409, f"pod {name} is already assigned to node {node_of(pod)}")
        now = write_time(clock())
        scheduled = {"type": "PodScheduled", "status": "True", "lastTransitionTime": now}
        patch = {
            "metadata": {"annotations": stated["annotations"]},
            "spec": {"nodeName": binding["target"]["name"]},
            "status": {"conditions": [scheduled]},
        }
        self.patch("pods", name, patch)
        return {"kind": "Status", "status": "Success"}

    def _evict(self, name, options):
        _require(self.get("pods", name), options["preconditions"])
        self.admit("dry run" if options["dryRun"] else "eviction", name)
        if not options["dryRun"]:
            self.delete_pod(name, options["preconditions"]["uid"])
        return {"kind": "Status", "status": "Success"}


def _require(obj, stated):
    for key, words in (("uid", "UID"), ("resourceVersion", "ResourceVersion")):
        if stated.get(key, "0") not in ("0", obj["metadata"][key]):
            raise ApiError(409, f"Precondition failed: {words} in precondition: {stated[key]}")
