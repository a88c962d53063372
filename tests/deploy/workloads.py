"""Workloads around a pod, and what the API server warns of when they are created."""


def warnings(api, manifest):
    reply = api.http.post(api.collection(manifest), json=manifest).raise_for_status()
    return " ".join(reply.headers.get_list("Warning"))


def workload(kind, template):
    template = {"metadata": {"labels": {"app": "x"}}, "spec": template["spec"]}
    if kind in ("Job", "CronJob"):
        template["spec"] = template["spec"] | {"restartPolicy": "Never"}
        version, spec = "batch/v1", {"template": template}
    else:
        version, spec = "apps/v1", {"template": template, "selector": {"matchLabels": {"app": "x"}}}
    if kind == "CronJob":
        spec = {"schedule": "@daily", "jobTemplate": {"spec": spec}}
    return {"apiVersion": version, "kind": kind, "metadata": {"generateName": "x"}, "spec": spec}
