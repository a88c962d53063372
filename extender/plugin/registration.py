"""Keeps the plugin registered with the kubelet.

A restarted kubelet admits its pods again within a second, and fails some of them if their plugin
is not back by then. So the end of its stream is acted on at once, and its return polled for fast.
"""

import asyncio
import logging

import grpc

from extender.kubelet import deviceplugin_pb2 as pb
from extender.kubelet.channels import open_channel, unix_address
from extender.kubelet.deviceplugin_pb2_grpc import (
    RegistrationStub,
    add_DevicePluginServicer_to_server,
)
from extender.plugin.agent import Agent
from extender.plugin.pod_resources import KubeletAway
from extender.plugin.service import OPTIONS, Service
from extender.plugin.sockets import Sockets, inode, is_served
from extender.runtime.loops import Backoff, wait_at_most

log = logging.getLogger(__name__)

_RETURN_POLL = 0.02
_IDLE_POLL = 0.25
_REGISTER_TIMEOUT = 15.0  # The kubelet allows itself 10 s to dial back.
_STREAM_TIMEOUT = 5.0


async def stay_registered(agent: Agent, sockets: Sockets) -> None:
    """Returns only when a newer instance of the plugin has taken over."""
    await agent.ready.wait()
    sockets.sweep()
    backoff = Backoff(first=_RETURN_POLL, longest=1.0)
    while not sockets.has_successor():
        if not is_served(sockets.kubelet):
            agent.disconnected(f"the kubelet is not listening on {sockets.kubelet}")
            log.warning("waiting for the kubelet", extra={"socket": sockets.kubelet})
            while not is_served(sockets.kubelet):
                await asyncio.sleep(_RETURN_POLL)
            backoff.reset()
        try:
            if await _serve(agent, sockets):
                return
            agent.disconnected()
            backoff.reset()
        except KubeletAway as error:
            agent.disconnected(str(error))
            log.warning("%s", error)
        # When an old stream ends the kubelet drops whichever client is current; let that pass.
        await backoff.sleep()


async def _serve(agent: Agent, sockets: Sockets) -> bool:
    """One registration, until there is cause to end it. True if that cause is a successor."""
    service, server = Service(agent), grpc.aio.server()
    add_DevicePluginServicer_to_server(service, server)
    try:
        server.add_insecure_port(unix_address(sockets.own))
    except RuntimeError as error:
        raise KubeletAway(f"cannot create {sockets.own}; is its folder writable?") from error

    def circumstances() -> object:
        return inode(sockets.own), inode(sockets.kubelet), agent.resource

    try:
        await server.start()
        at_first = circumstances()
        await _register(agent.resource, sockets)
        async with asyncio.timeout(_STREAM_TIMEOUT):
            while not service.opened.is_set() and circumstances() == at_first:
                await wait_at_most(_RETURN_POLL, service.opened)
        if service.opened.is_set():
            agent.connected()
            agent.metrics.registrations.inc()
            log.info("registered with the kubelet", extra={"resource": agent.resource})
        while not (superseded := sockets.has_successor()):
            if circumstances() != at_first or service.ended.is_set():
                break
            await wait_at_most(_IDLE_POLL, service.ended)
        return superseded
    except TimeoutError as error:
        raise KubeletAway(
            "the kubelet took our registration but never asked for devices"
        ) from error
    finally:
        await server.stop(None)


async def _register(resource: str, sockets: Sockets) -> None:
    request = pb.RegisterRequest(
        version="v1beta1", endpoint=sockets.own.name, resource_name=resource, options=OPTIONS
    )
    served_as = inode(sockets.own)
    async with open_channel(sockets.kubelet) as channel:
        call = asyncio.ensure_future(
            RegistrationStub(channel).Register(request, timeout=_REGISTER_TIMEOUT)
        )
        try:
            # The kubelet would dial a socket that it has just wiped for a full 10 s.
            while not (await asyncio.wait([call], timeout=_RETURN_POLL))[0]:
                if inode(sockets.own) != served_as:
                    raise KubeletAway("the plugin's socket was removed while it registered")
            call.result()
        except grpc.aio.AioRpcError as error:
            raise KubeletAway(f"cannot register with the kubelet: {error.details()}") from error
        finally:
            call.cancel()
