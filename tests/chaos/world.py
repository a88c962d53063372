"""The cluster under test: two replicas, racks of bare nodes, and a few nodes with real plugins."""

import time
from itertools import count
from pathlib import Path

from extender.lab import h100
from tests.doubles.hgx import HgxDouble

READABLE_HISTORY = ["--storage-media-type=application/json", "--etcd-compaction-interval=0"]
RACKS, NODES_PER_RACK, PLUGINS = 6, 8, 3

_SHORT_LEASE = {"leaseDuration": "6s", "renewDeadline": "4s", "retryPeriod": "500ms"}
_SETTINGS = {
    "watch_period": "3s",
    "api_timeout": "3s",
    "reservation_timeout": "10s",
    "plan_ahead_from": 1,
    "room": {"starvation_after": "10s"},
    "gangs": {"stuck_timeout": "10s"},
}


class World:
    def __init__(self, lab, env=None, keep=lambda section, settings: {section: settings}):
        """`env` is for the extenders and the plugins, and `keep` picks the plugins' settings."""
        self.lab, self._env, self._keep = lab, env, keep
        self.proxy = lab.proxy()
        self.bare = [f"rack{r}-{n + 1}" for r in range(RACKS) for n in range(NODES_PER_RACK)]
        for name in self.bare:
            self.add_bare_node(name)
        self.servers = {f"hgx-{n}": HgxDouble(lab.folder / f"hgx-{n}") for n in range(PLUGINS)}
        self.nodes = [*self.bare, *self.servers]
        self.plugins = [self._start_node(name, hgx).plugin for name, hgx in self.servers.items()]
        self.extenders, self.schedulers = zip(*map(self._start_pair, ["one", "two"]), strict=True)
        self._accounts = count()
        self._add_budget()
        self.rotate_token()

    def add_bare_node(self, name):
        rack = int(name.removeprefix("rack").partition("-")[0])
        labels = {"nvidia.com/gpu.clique": f"r.{rack}", "pool": "ab"[rack >= RACKS - 2]}
        self.lab.add_node(name, h100(), labels=labels)

    def _add_budget(self):
        self.lab.start_controllers("disruption")
        spec = {"minAvailable": 3, "selector": {"matchLabels": {"guarded": ""}}}
        kind = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget"}
        self.lab.api.apply(
            kind | {"metadata": {"name": "guard", "namespace": "default"}, "spec": spec}
        )

    def withhold(self, node, choose=min):
        """The reason is the time, from which the auditor tells how old the news is."""
        devices = self.lab.node_record(node, "fabricfit.io/topology")["devices"]
        entry = {choose([device["id"] for device in devices]): str(time.time())}
        self.lab.annotate_node(node, {"fabricfit.io/withhold": entry})

    def release(self, node):
        self.lab.annotate_node(node, {"fabricfit.io/withhold": None})

    def rotate_token(self):
        """Gives extenders and plugins a new account's token, and revokes the one before."""
        api, number = self.lab.api, next(self._accounts)
        account = {"kind": "ServiceAccount", "name": f"turn-{number}", "namespace": "default"}
        metadata = {"name": account["name"]}
        api.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})
        api.apply(
            {
                "apiVersion": "rbac.authorization.k8s.io/v1",
                "kind": "ClusterRoleBinding",
                "metadata": metadata,
                "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
                "subjects": [account],
            }
        )
        token = api.token(account["name"])
        for process in (*self.extenders, *self.plugins):
            file = Path(process.command[process.command.index("--kubeconfig") + 1])
            self.lab.write_kubeconfig(token, self.proxy).replace(file)
        api.delete(f"/api/v1/namespaces/default/serviceaccounts/turn-{number - 1}")

    def revive(self):
        """Restarts what has exited, as a kubelet would. A scheduler exits on losing its lease."""
        crashed = [each for each in (*self.extenders, *self.plugins) if not each.running]
        for process in (*crashed, *(each for each in self.schedulers if not each.running)):
            process.start(wait=False)
        return [process.name for process in crashed]

    def _start_node(self, name, hgx):
        own = hgx.fabric_manager_settings(call_timeout="3s")
        settings = self._keep("fabric_manager", own)
        return self.lab.start_node(
            name, backend="fabric-manager", settings=settings, via=self.proxy, env=self._env
        )

    def _start_pair(self, name):
        settings = _SETTINGS | {"lease": {"enabled": True, "identity": name}}
        extender = self.lab.start_extender(settings, via=self.proxy, env=self._env)
        scheduler = self.lab.start_scheduler(
            extender, host_name=name, edit=lambda c: c["leaderElection"].update(_SHORT_LEASE)
        )
        return extender, scheduler
