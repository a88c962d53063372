"""The dashboard and the alerts, in a real Prometheus that scrapes the chart's own pods."""

import json
import re
import time

import httpx
import yaml

from deploy.chart import render
from extender.lab import free_port, wait_for
from extender.lab.binaries import binary
from tests.deploy.hgx_pool import HgxPool
from tests.doubles.infra_controller import InfraController

ALL_ON = {name: {"enabled": True} for name in ("podMonitor", "prometheusRule", "dashboard")}
SELECTOR = re.compile(r"\b(?:fabricfit_\w+|up)\b(?:\{[^}]*\})?")


def scrape_config(monitor, process):
    """What the Prometheus Operator makes of a PodMonitor, with the pod already found."""
    (endpoint,) = monitor["spec"]["podMetricsEndpoints"]
    found = {"__meta_kubernetes_pod_node_name": "hgx-1"}
    return {
        "job_name": f"podMonitor/{monitor['metadata']['name']}",
        "static_configs": [{"targets": [process.url.removeprefix("http://")], "labels": found}],
        "relabel_configs": [
            {key.replace("Label", "_label"): value for key, value in rule.items()}
            for rule in endpoint["relabelings"]
        ],
    }


def follow_infra_controller(release):
    """The chart's values for it, with the token in a Secret."""
    controller = release.lab.cleanup.enter_context(InfraController())
    nvlink = controller.settings(release.lab.folder)
    token = nvlink.pop("token_file")
    release.shell(f"kubectl -n fabricfit create secret generic nico --from-file={token}")
    return {"extender": {"nvlinkTokenSecret": "nico", "settings": {"nvlink": nvlink}}}


class Prometheus:
    def __init__(self, lab, scrape_configs, rules):
        self.url, self.started = f"http://127.0.0.1:{free_port()}", time.time()
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "scrape_configs": scrape_configs,
            "rule_files": ["rules.yaml"],
        }
        (lab.folder / "rules.yaml").write_text(yaml.safe_dump(rules))
        (lab.folder / "prometheus.yaml").write_text(yaml.safe_dump(config))
        command = [
            binary("prometheus"),
            f"--config.file={lab.folder / 'prometheus.yaml'}",
            f"--storage.tsdb.path={lab.folder / 'prometheus'}",
            f"--web.listen-address={self.url.removeprefix('http://')}",
        ]
        lab.run("prometheus", command, ready=lambda: lab.api.answers(f"{self.url}/-/ready"))

    def series(self, query):
        """The labels of whatever the query has given so far."""
        query = query.replace("$__rate_interval", "1m").replace("$resource", ".*")
        span = {"start": self.started, "end": time.time(), "step": "1s"}
        reply = httpx.get(f"{self.url}/api/v1/query_range", params={"query": query, **span}).json()
        assert reply["status"] == "success", (query, reply)
        return [each["metric"] for each in reply["data"]["result"]]

    def wait_alert(self, name):
        query = f'ALERTS{{alertname="Fabricfit{name}"}}'
        return wait_for(lambda: self.series(query), f"the alert {name}")[0]


def test_every_panel_and_alert_finds_its_series_after_a_bad_day(release):
    lab, pool = release.lab, HgxPool(release.lab)
    objects = {(o["kind"], o["metadata"]["name"]): o for o in render({"monitoring": ALL_ON})}
    rules = objects["PrometheusRule", "fabricfit-alerts"]["spec"]
    dashboard = json.loads(objects["ConfigMap", "fabricfit-dashboard"]["data"]["fabricfit.json"])
    lab.start_kubelet("hgx-1")
    release.install(pool.values | follow_infra_controller(release))
    plugin = release.start_plugin("hgx-1", pool.host)
    extender, _ = release.start_scheduler()
    configs = [
        scrape_config(objects["PodMonitor", f"fabricfit-{role}"], process)
        for role, process in {"extender": extender, "plugin": plugin}.items()
    ]
    prometheus = Prometheus(lab, configs, rules)

    lab.create_pod("low", 8)
    lab.wait_running("low")
    lab.create_pod("high", 4, priority=100)
    lab.wait_running("high")
    lab.annotate_node("hgx-1", {"fabricfit.io/withhold": "module:1, module:5"})
    prometheus.wait_alert("GpusWithheld")
    lab.create_pod("odd", 3)
    lab.create_pod("large", 8)
    prometheus.wait_alert("DemandUnmet")
    pool.hgx.fm.set("down")
    assert prometheus.wait_alert("NodesClosed")["cause"] == "blocked"

    legends = {
        target["expr"]: re.findall(r"{{(\w+)}}", target["legendFormat"])
        for panel in dashboard["panels"]
        for target in panel.get("targets", [])
    }
    expressions = [rule["expr"] for group in rules["groups"] for rule in group["rules"]]
    queries = [*legends, *SELECTOR.findall(" ".join(expressions))]

    def empty():
        return [query for query in queries if not prometheus.series(query)]

    wait_for(lambda: not empty(), "every query to have data", explain=empty)
    assert prometheus.series("fabricfit_nvlink_reachable == 1")
    for query, labels in legends.items():
        assert all(set(labels) <= set(series) for series in prometheus.series(query)), query
    plugin.kill()
    assert prometheus.wait_alert("PluginDown")["node"] == "hgx-1"
