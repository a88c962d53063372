"""A control plane on which the components have only the chart's rights."""

from functools import cache

from deploy.chart import render
from extender.lab import ControlPlane, Lab, pod, wait_for
from tests.deploy import policies

NAMESPACE = "kube-system"  # Where the shipped scheduler configuration has its lease.

_RIGHTS = ("ServiceAccount", "ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding")
_POLICIES = ("ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding")
_OWN_POD = "lab.fabricfit.io/plugin"


@cache
def _rendered(*composable):
    """In a pod the extender shares the scheduler's wider rights. Here each has only its own."""
    settings = {
        "composable": dict.fromkeys(composable, True),
        # All that this adds is one node label, in a policy that could not change between tests.
        "nvlink": {"url": "https://nico.example.com"},
    }
    values = {
        "scheduler": {"enabled": False},
        "extender": {"tlsSecret": "tls", "settings": settings},
        "defrag": {"enabled": True},
        # Tests set their scenes by hand, with assignments and accounts of their own.
        "admission": {
            "trustedUsers": ["admin"],
            "trustedGroups": ["system:serviceaccounts:default"],
        },
    }
    return [o for o in render(values, namespace=NAMESPACE) if o["kind"] in _RIGHTS + _POLICIES]


def may(api, account, verb, resource, group="", namespace=NAMESPACE):
    resource, _, subresource = resource.partition("/")
    request = {"verb": verb, "group": group, "resource": resource, "subresource": subresource}
    review = {"user": f"system:serviceaccount:{namespace}:{account}", "resourceAttributes": request}
    reply = api.post("/apis/authorization.k8s.io/v1/subjectaccessreviews", {"spec": review})
    return reply["status"]["allowed"]


class GuardedPlane(ControlPlane):
    """It starts with the chart's accounts, roles and policies, so they outlast every wipe."""

    def _start(self):
        super()._start()
        rights = [each for each in render(namespace=NAMESPACE) if each["kind"] in _RIGHTS]
        (lease,) = (each["subjects"] for each in rights if each["kind"] == "RoleBinding")
        lease.append(lease[0] | {"name": "fabricfit-extender"})
        for manifest in rights + _rendered():
            self.api.apply(manifest)
        policies.settle(self.api)
        self.keep_what_exists()


class Accounts:
    def __init__(self, api):
        self._api = api

    def scheduler(self):
        return self._api.token("fabricfit-scheduler", NAMESPACE)

    def extender(self):
        return self._api.token("fabricfit-extender", NAMESPACE)

    def defrag(self):
        return self._api.token("fabricfit-defrag", NAMESPACE)

    def plugin(self, node):
        """A token names a node only if it belongs to a pod there."""
        name = f"plugin-{node}"
        manifest = pod(
            name,
            namespace=NAMESPACE,
            node=node,
            labels={_OWN_POD: "true"},
            serviceAccountName="fabricfit-plugin",
            priorityClassName="system-node-critical",
            tolerations=[{"operator": "Exists"}],
        )
        if not self._api.find(f"{self._api.collection(manifest)}/{name}"):
            self._api.create(manifest)
        return self._api.token("fabricfit-plugin", NAMESPACE, pod=name)


class GuardedLab(Lab):
    def __init__(self, plane):
        super().__init__(plane, Accounts(plane.api))

    def pods(self, **query):
        """The test's own, without those of the plugins."""
        selector = ",".join(filter(None, [query.get("labelSelector"), f"!{_OWN_POD}"]))
        return super().pods(**query | {"labelSelector": selector})

    def start_extender(self, settings=None, **options):
        composable = (settings or {}).get("composable", {})
        if composable.get("enabled"):
            self._grant(*(key for key in ("enabled", "grow", "give_back") if composable.get(key)))
        return super().start_extender(settings, **options)

    def _grant(self, *composable):
        """Until the end of the test. RBAC is read from watches too, so a change takes a while."""
        role, binding = (each for each in _rendered(*composable) if each not in _rendered())
        self.api.apply(role)
        self.api.apply(binding)
        rule = role["rules"][-1]
        right = rule["verbs"][0], rule["resources"][0], rule["apiGroups"][0]
        wait_for(lambda: may(self.api, "fabricfit-extender", *right), "the integration's rights")

        def revoke():
            self.api.delete(f"{self.api.collection(binding)}/{binding['metadata']['name']}")
            wait_for(lambda: not may(self.api, "fabricfit-extender", *right), "the rights to lapse")

        self.cleanup.callback(revoke)
