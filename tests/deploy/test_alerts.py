"""promtool plays three hours of a healthy fleet, with one thing wrong at a time."""

import os
import shutil
import subprocess

import pytest
import yaml

from deploy.chart import CHART

RULES = CHART / "files/alerts.yaml"
BUCKET = 'fabricfit_request_duration_seconds_bucket{verb="filter",le="%s"}'

# Each series has a first value and what it gains every minute. There are two extenders.
HEALTHY = {
    'up{job="fabricfit-extender",instance="a"}': "1+0",
    'up{job="fabricfit-extender",instance="b"}': "1+0",
    'up{job="fabricfit-plugin",node="n"}': "1+0",
    'up{job="another"}': "0+0",
    'fabricfit_leader{instance="a"}': "1+0",
    'fabricfit_leader{instance="b"}': "0+0",
    "fabricfit_cache_age_seconds": "30+0",
    'fabricfit_request_duration_seconds_count{verb="filter"}': "0+100",
    'fabricfit_request_errors_total{verb="filter"}': "0+5",
    BUCKET % "0.1": "0+100",
    BUCKET % "1.0": "0+100",
    BUCKET % "+Inf": "0+100",
    'fabricfit_closed_nodes{cause="cordoned"}': "3+0",
    'fabricfit_gpus{resource="r",state="used",instance="a"}': "80+0",
    'fabricfit_gpus{resource="r",state="used",instance="b"}': "80+0",
    'fabricfit_gpus{resource="r",state="free",instance="a"}': "20+0",
    'fabricfit_stranded_gpus{resource="r",instance="a"}': "8+0",
    'fabricfit_stranded_gpus{resource="r",instance="b"}': "8+0",
    'fabricfit_withheld_gpus{resource="r"}': "0+0",
    'fabricfit_unplaceable_gpus{resource="r"}': "0+0",
    "fabricfit_longest_wait_seconds": "0+60",
    'fabricfit_plugin_registered{node="n"}': "1+0",
    'fabricfit_plugin_unavailable_partitions{node="n"}': "0+0",
    'fabricfit_plugin_waiting_pods{node="n"}': "0+0",
    'fabricfit_plugin_admissions_total{node="n",outcome="assigned"}': "0+1",
    'fabricfit_plugin_admissions_total{node="n",outcome="refused"}': "2+0",
    'fabricfit_nvlink_reachable{instance="a"}': "1+0",
    'fabricfit_nvlink_reachable{instance="b"}': "0+0",
    'fabricfit_nvlink_nodes{instance="a",state="changing"}': "2+0",
}
FAULTS = [
    ("NoLeader", 'fabricfit_leader{instance="a"}', "0+0"),
    ("ExtenderDown", 'up{job="fabricfit-extender",instance="b"}', "0+0"),
    ("CacheStale", "fabricfit_cache_age_seconds", "0+60"),
    ("RequestsFailing", 'fabricfit_request_errors_total{verb="filter"}', "0+20"),
    ("FilterSlow", BUCKET % "0.1", "0+90"),
    ("NodesClosed", 'fabricfit_closed_nodes{cause="bad_record"}', "1+0"),
    ("GpusStranded", 'fabricfit_stranded_gpus{resource="r",instance="a"}', "12+0"),
    ("GpusWithheld", 'fabricfit_withheld_gpus{resource="r"}', "1+0"),
    ("DemandUnmet", 'fabricfit_unplaceable_gpus{resource="r"}', "8+0"),
    ("LongWait", "fabricfit_longest_wait_seconds", "7200+60"),
    ("PluginDown", 'up{job="fabricfit-plugin",node="n"}', "0+0"),
    ("PluginDown", 'fabricfit_plugin_registered{node="n"}', "0+0"),
    ("ActivationFailing", 'fabricfit_plugin_unavailable_partitions{node="n"}', "1+0"),
    ("ActivationFailing", 'fabricfit_plugin_waiting_pods{node="n"}', "1+0"),
    ("PodsRefused", 'fabricfit_plugin_admissions_total{node="n",outcome="refused"}', "0+1"),
    ("InfraControllerAway", 'fabricfit_nvlink_reachable{instance="a"}', "0+0"),
    ("NvlinkStuck", 'fabricfit_nvlink_nodes{instance="a",state="stuck"}', "1+0"),
]


def promtool(*arguments):
    if not shutil.which("promtool"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("promtool is not on PATH")
    result = subprocess.run(["promtool", *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def case(series, *firing):
    check = {
        "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
        "eval_time": "3h",
        "exp_samples": [{"labels": f'{{alertname="Fabricfit{n}"}}', "value": 1} for n in firing],
    }
    inputs = [{"series": name, "values": f"{values}x180"} for name, values in series.items()]
    return {"interval": "1m", "input_series": inputs, "promql_expr_test": [check]}


def test_each_fault_fires_its_own_alert_and_health_fires_none(tmp_path):
    cases = [case(HEALTHY), *(case(HEALTHY | {s: values}, alert) for alert, s, values in FAULTS)]
    file = tmp_path / "cases.yaml"
    file.write_text(
        yaml.safe_dump({"rule_files": [str(RULES)], "evaluation_interval": "10m", "tests": cases})
    )

    promtool("check", "rules", RULES)
    promtool("test", "rules", file)


def test_every_alert_has_a_fault_here_and_a_line_in_the_manual():
    groups = yaml.safe_load(RULES.read_text())["groups"]
    names = {rule["alert"] for group in groups for rule in group["rules"]}
    manual = (CHART.parents[2] / "docs/monitoring.md").read_text()

    assert names == {f"Fabricfit{alert}" for alert, *_ in FAULTS}
    assert [name for name in names if f"`{name}`" not in manual] == []
