"""What goes wrong. Each fault runs to its end, and leaves the world able to recover."""

import time

from extender.lab import free_port


class Missed(Exception):
    """No request came while the fault lasted, so it does not count."""


def _kill(process):
    process.kill()
    time.sleep(1)
    process.start(wait=False)


def _freeze(processes, seconds):
    for process in processes:
        process.freeze()
    time.sleep(seconds)
    for process in processes:
        process.thaw()


def _endure(fault, seconds):
    with fault:
        time.sleep(seconds)
    if not fault.caught:
        raise Missed


def _leader(world):
    lease = world.lab.api.get(
        "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/fabricfit"
    )
    return int(lease["spec"]["holderIdentity"].startswith("two"))


def kill_extender(world, draw):
    _kill(world.extenders[_leader(world)])


def kill_scheduler(world, draw):
    _kill(world.schedulers[_leader(world)])


def kill_plugin(world, draw):
    _kill(draw.choice(world.plugins))


def kill_api_server(world, draw):
    world.lab.plane.apiserver.kill()
    world.lab.plane.apiserver.start()


def kill_fabric_manager(world, draw):
    fabric_manager = draw.choice(list(world.servers.values())).fm
    fabric_manager.set("down")
    time.sleep(2)
    draw.choice([fabric_manager.restart, fabric_manager.restart_with_state])()


def freeze_leader(world, draw):
    leader = _leader(world)
    _freeze([world.extenders[leader], world.schedulers[leader]], 8)


def freeze_extender(world, draw):
    _freeze([world.extenders[_leader(world)]], 4)


def freeze_scheduler(world, draw):
    _freeze([world.schedulers[_leader(world)]], 8)


def freeze_plugin(world, draw):
    _freeze([draw.choice(world.plugins)], 4)


def freeze_api_server(world, draw):
    _freeze([world.lab.plane.apiserver], 3.5)


def freeze_fabric_manager(world, draw):
    fabric_manager = draw.choice(list(world.servers.values())).fm
    fabric_manager.set("hang", draw.choice(["list", "activate", "deactivate"]))
    time.sleep(4)
    fabric_manager.clear("hang")


def silence_watches(world, draw):
    world.proxy.silence_watches(draw.choice(["/pods", "/nodes"]))


def expire_watches(world, draw):
    world.proxy.expire_watches(in_stream=draw.random() < 0.5)


def lose_bind_replies(world, draw):
    _endure(world.proxy.drop_reply("POST", "/binding", times=20), 2)


def land_binds_late(world, draw):
    _endure(world.proxy.hold("POST", "/binding", times=20, hang_up=draw.random() < 0.5), 4)


def rotate_token(world, draw):
    world.rotate_token()


def answer_429(world, draw):
    _endure(world.proxy.refuse("*", "", 429), 3)


def answer_403(world, draw):
    _endure(world.proxy.refuse("*", "", 403), 3)


def slow_api_server(world, draw):
    _endure(world.proxy.delay("*", "", 0.4), 6)


def delete_node(world, draw):
    """Its pods are collected, and it registers again."""
    lab, node = world.lab, draw.choice(world.bare)
    lab.delete_node(node)
    time.sleep(1)
    selector = f"fieldSelector=spec.nodeName={node}"
    lab.api.delete(f"/api/v1/namespaces/default/pods?{selector}", {"gracePeriodSeconds": 0})
    time.sleep(2)
    world.add_bare_node(node)


def break_webhook(world, draw):
    """It fails closed for some pods' Bindings and changes of status."""
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["*"]}
    hook = {
        "name": "down.example.com",
        "clientConfig": {"url": f"https://127.0.0.1:{free_port()}/"},
        "rules": [rule | {"resources": ["pods/binding", "pods/status"]}],
        "matchConditions": [{"name": "some", "expression": "request.name.endsWith('7')"}],
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    kind = {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
    }
    api = world.lab.api
    stored = api.create(kind | {"metadata": {"name": "down"}, "webhooks": [hook]})
    time.sleep(8)
    api.delete(f"{api.collection(stored)}/down")


FAULTS = [
    slow_api_server,
    delete_node,
    break_webhook,
    kill_extender,
    kill_scheduler,
    kill_plugin,
    kill_api_server,
    kill_fabric_manager,
    freeze_leader,
    freeze_extender,
    freeze_scheduler,
    freeze_plugin,
    freeze_api_server,
    freeze_fabric_manager,
    silence_watches,
    expire_watches,
    lose_bind_replies,
    land_binds_late,
    rotate_token,
    answer_429,
    answer_403,
]
