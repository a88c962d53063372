"""CoHDI's two kinds, with the fields, rules and subresources of the real ones."""

from extender.lab import wait_for

GROUP = "cro.hpsys.ibm.ie.com"
API_VERSION = f"{GROUP}/v1alpha1"
RESOURCES = f"/apis/{API_VERSION}/composableresources"
REQUESTS = f"/apis/{API_VERSION}/composabilityrequests"

TEXT, FLAG, COUNT = {"type": "string"}, {"type": "boolean"}, {"type": "integer", "minimum": 0}
DEVICE_TYPE = TEXT | {"enum": ["gpu", "cxlmemory"]}


def shape(*required, **fields):
    return {"type": "object", "properties": fields, "required": list(required)}


WANTED = shape(
    "type",
    "model",
    "size",
    type=DEVICE_TYPE,
    model=TEXT | {"minLength": 1},
    size=COUNT,
    force_detach=FLAG,
    allocation_policy=TEXT | {"enum": ["samenode", "differentnode"], "default": "samenode"},
    target_node=TEXT,
    other_spec=shape(
        milli_cpu=COUNT, memory=COUNT, ephemeral_storage=COUNT, allowed_pod_number=COUNT
    ),
)
PROGRESS = {"state": TEXT, "error": TEXT, "device_id": TEXT, "cdi_device_id": TEXT}
MEMBERS = {"type": "object", "additionalProperties": shape("state", node_name=TEXT, **PROGRESS)}
KINDS = {
    "ComposabilityRequest": shape(
        spec=shape("resource", resource=WANTED),
        status=shape("state", state=TEXT, error=TEXT, scalarResource=WANTED, resources=MEMBERS),
    ),
    "ComposableResource": shape(
        spec=shape(
            "type",
            "model",
            "target_node",
            type=DEVICE_TYPE,
            model=TEXT,
            target_node=TEXT,
            force_detach=FLAG,
        ),
        status=shape("state", **PROGRESS),
    ),
}


def install(api):
    for kind, schema in KINDS.items():
        plural = f"{kind.lower()}s"
        version = {"name": "v1alpha1", "served": True, "storage": True}
        version |= {"subresources": {"status": {}}, "schema": {"openAPIV3Schema": schema}}
        names = {"kind": kind, "plural": plural}
        api.create(
            {
                "apiVersion": "apiextensions.k8s.io/v1",
                "kind": "CustomResourceDefinition",
                "metadata": {"name": f"{plural}.{GROUP}"},
                "spec": {"group": GROUP, "scope": "Cluster", "names": names, "versions": [version]},
            }
        )
    for path in (RESOURCES, REQUESTS):
        wait_for(lambda path=path: api.http.get(path).is_success, f"{path} to be served")
