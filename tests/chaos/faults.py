"""What goes wrong. Each fault runs to its end, and leaves the world able to recover."""

import time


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


FAULTS = [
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
