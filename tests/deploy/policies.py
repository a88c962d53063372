"""Waits until the API server acts on the admission policies that it has stored.

It compiles them about once a second, from watches. So a policy is in force only some time after
its creation, and may even come into force after its deletion: seeing that it does not act proves
nothing. What does prove something is a marker policy that was stored after the last change. Watches
deliver in order and each compilation covers every policy, so once the marker acts, all earlier
changes do too.
"""

import secrets

from extender.lab import wait_for

_GROUP = "admissionregistration.k8s.io"
_CONFIG_MAPS = "/api/v1/namespaces/default/configmaps"
_ADD_DATA = "[JSONPatch{op: 'add', path: '/data', value: {'seen': 'yes'}}]"
_MARKERS = {
    "Validating": (
        {"validations": [{"expression": "false", "reason": "Forbidden"}]},
        {"validationActions": ["Deny"]},
    ),
    "Mutating": (
        {
            "reinvocationPolicy": "Never",
            "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": _ADD_DATA}}],
        },
        {},
    ),
}


def settle(api):
    """Each marker matches one name only, so those that are left behind disturb nobody."""
    names = [_add_marker(api, version, family) for family, version in served(api).items()]
    wait_for(lambda: all(_acts(api, name) for name in names), "the admission policies to settle")


def lift(api):
    """Ends every policy, and returns once none acts or can act again."""
    for family, version in served(api).items():
        api.delete(f"/apis/{version}/{family.lower()}admissionpolicybindings")
    settle(api)


def served(api):
    """The API version of each family of policies that this server has."""
    return {
        family: f"{_GROUP}/{version}"
        for version in ("v1beta1", "v1")
        for resource in (api.find(f"/apis/{_GROUP}/{version}") or {}).get("resources", [])
        for family in _MARKERS
        if resource["kind"] == f"{family}AdmissionPolicy"
    }


def _add_marker(api, version, family):
    name = f"marker-{secrets.token_hex(6)}"
    policy, binding = _MARKERS[family]
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"]}
    rule |= {"resources": ["configmaps"], "resourceNames": [name]}
    specs = {
        "AdmissionPolicy": policy | {"matchConstraints": {"resourceRules": [rule]}},
        "AdmissionPolicyBinding": binding | {"policyName": name},
    }
    for kind, spec in specs.items():
        metadata = {"name": name}
        api.create(
            {"apiVersion": version, "kind": family + kind, "metadata": metadata, "spec": spec}
        )
    return name


def _acts(api, name):
    reply = api.http.post(f"{_CONFIG_MAPS}?dryRun=All", json={"metadata": {"name": name}})
    return name in reply.text if reply.status_code == 403 else "data" in reply.json()
