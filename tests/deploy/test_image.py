"""The Dockerfile's own steps, in a scratch folder and with no container."""

import json
import shutil

import httpx
import pytest

from deploy.chart import ROOT
from extender.lab import free_port, h100
from extender.lab.binaries import kubernetes_binary
from tests.deploy.dockerfile import install, run, steps


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("opt")
    install(prefix)
    yield prefix
    shutil.rmtree(prefix)


def test_the_entry_point_lists_its_commands_and_kubectl_finds_it(prefix, lab):
    command = [*json.loads(*steps("ENTRYPOINT")), *json.loads(*steps("CMD"))]
    env = {"PATH": str(prefix / "bin"), "KUBECONFIG": str(lab.kubeconfig), "HOME": str(lab.folder)}
    kubectl = kubernetes_binary("kubectl", "kubernetes-client")
    lab.add_node("hgx-1")

    assert {"serve", "plugin", "doctor", "defrag"} <= set(
        run(*command, env=env, cwd=prefix).split()
    )
    assert "hgx-1" in run(kubectl, "fabricfit", "status", env=env, cwd=prefix)


def test_both_roles_and_the_whole_page_work_with_no_extras(prefix, lab):
    assert not list(prefix.glob("lib/*/site-packages/rattler"))
    kubelet = lab.start_kubelet("hgx-1")
    lab.topology_file("hgx-1").write_text(json.dumps(h100()))
    verbs, page = (f"127.0.0.1:{free_port()}" for _ in range(2))
    fabricfit, env = prefix / "bin/fabricfit", {"KUBECONFIG": str(lab.kubeconfig), "PYTHONPATH": ""}
    node = ["--node-name=hgx-1", f"--kubelet-dir={kubelet.folder}", f"--state-dir={lab.folder}"]
    backend = ["--backend=file", f"--topology={lab.topology_file('hgx-1')}"]

    lab.run("plugin", [fabricfit, "plugin", *node, *backend], env=env)
    lab.run(
        "extender",
        [fabricfit, "serve", f"--listen={verbs}", f"--read-only-listen={page}"],
        env=env,
        ready=lambda: lab.api.answers(f"http://{verbs}/readyz"),
    )
    lab.start_scheduler(f"http://{verbs}")
    lab.create_pod("train", 2)

    lab.wait_running("train")
    assert (
        httpx.get(f"http://{page}/").text == (ROOT / "extender/web/static/index.html").read_text()
    )
    for file in (ROOT / "extender/web/static").iterdir():
        assert list(prefix.glob(f"lib/*/site-packages/{file.relative_to(ROOT)}"))
