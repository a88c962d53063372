"""Gives every PersistentVolumeClaim a volume, without which most StatefulSets would not start."""

from extender.lab.api import Api, Json


def provision_volumes(api: Api) -> None:
    """The volumes store nothing. kube-controller-manager binds each to its claim."""
    for claim in api.items("/api/v1/persistentvolumeclaims"):
        if not claim["spec"].get("volumeName"):
            api.apply(_volume_for(claim))


def _volume_for(claim: Json) -> Json:
    metadata, wanted = claim["metadata"], claim["spec"]
    name = f"pvc-{metadata['uid']}"
    return {
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": name},
        "spec": {
            "capacity": {"storage": wanted["resources"]["requests"]["storage"]},
            "accessModes": wanted["accessModes"],
            "volumeMode": wanted["volumeMode"],
            "storageClassName": wanted.get("storageClassName", ""),
            "claimRef": {key: metadata[key] for key in ("namespace", "name", "uid")},
            "csi": {"driver": "playground.fabricfit.io", "volumeHandle": name},
        },
    }
