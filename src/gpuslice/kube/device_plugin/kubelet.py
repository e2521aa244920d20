"""The device plugin's side towards the kubelet: one opaque slot of nvidia.com/gpu for each GPU."""

from __future__ import annotations

import asyncio
import logging
from pathlib import Path
from typing import Any, Callable, NoReturn

from grpclib.client import Channel, UnaryUnaryMethod
from grpclib.const import Cardinality, Handler
from grpclib.exceptions import GRPCError, ProtocolError, StreamTerminatedError
from grpclib.server import Server, Stream

from gpuslice.kube.device_plugin import protocol
from gpuslice.kube.device_plugin.slots import Health
from gpuslice.kube.names import POD_ENV, SLOTS

log = logging.getLogger(__name__)

ENDPOINT = "gpuslice.sock"
_TAKEN_OVER = "gpuslice"  # tells native/runtime/kubelet.c that no other plugin hands out the GPUs
_FAILURES = (OSError, asyncio.TimeoutError, GRPCError, ProtocolError, StreamTerminatedError)


class Slots:
    """A slot stands for no GPU in particular: the daemon picks the GPU when the container is created.

    `health()` is None until the GPUs are known. Advertising zero meanwhile could fail running pods.
    """

    def __init__(self, folder: Path, health: Callable[[], Health | None], poll_seconds: float = 1.0) -> None:
        self._folder, self._health, self._poll_seconds = folder, health, poll_seconds
        self._watchers = 0
        self._failure = "The GPUs are not known yet."

    def problem(self) -> str:
        return "" if self._watchers else f"Not registered with the kubelet. {self._failure}"

    async def run(self) -> NoReturn:
        while True:
            if self._health() is not None:
                try:
                    await self._serve_one_kubelet()
                except _FAILURES as error:
                    failure = f"{self._folder / 'kubelet.sock'}: {error!r}"
                    if failure != self._failure:
                        log.warning("Cannot register yet. %s", failure)
                    self._failure = failure
            await asyncio.sleep(self._poll_seconds)

    async def _serve_one_kubelet(self) -> None:
        """Return when the kubelet has gone: a new one deletes our socket, and waits for us to register again."""
        (self._folder / _TAKEN_OVER).mkdir(exist_ok=True)
        path = self._folder / ENDPOINT
        path.unlink(missing_ok=True)
        server = Server([self])
        await server.start(path=str(path))
        try:
            await self._register()
            log.info("Registered %s", SLOTS)
            unwatched = 0
            while path.exists() and unwatched < 10:
                await asyncio.sleep(self._poll_seconds)
                unwatched = 0 if self._watchers else unwatched + 1
            self._failure = "It has restarted or hung up."
        finally:
            server.close()

    async def _register(self) -> None:
        async with Channel(path=str(self._folder / "kubelet.sock")) as channel:
            name = f"/{protocol.VERSION}.Registration/Register"
            register: Any = UnaryUnaryMethod(channel, name, protocol.RegisterRequest, protocol.Empty)
            request = protocol.RegisterRequest(version=protocol.VERSION, endpoint=ENDPOINT, resource_name=SLOTS)
            await register(request, timeout=15)

    def __mapping__(self) -> dict[str, Handler]:
        unary, streamed, empty = Cardinality.UNARY_UNARY, Cardinality.UNARY_STREAM, protocol.Empty
        methods = {
            "GetDevicePluginOptions": Handler(self._options, unary, empty, empty),
            "ListAndWatch": Handler(self._list_and_watch, streamed, empty, protocol.ListAndWatchResponse),
            "Allocate": Handler(self._allocate, unary, protocol.AllocateRequest, protocol.AllocateResponse),
        }
        return {f"/{protocol.VERSION}.DevicePlugin/{name}": handler for name, handler in methods.items()}

    async def _options(self, stream: Stream[Any, Any]) -> None:
        await stream.recv_message()
        await stream.send_message(protocol.Empty())  # on the wire, the same as every option switched off

    async def _list_and_watch(self, stream: Stream[Any, Any]) -> None:
        await stream.recv_message()
        self._watchers += 1
        try:
            sent = None
            while True:
                health = self._health() or {}
                if health != sent:
                    devices = [{"ID": slot, "health": "Healthy" if ok else "Unhealthy"} for slot, ok in health.items()]
                    await stream.send_message(protocol.ListAndWatchResponse(devices=devices))
                    sent = health
                await asyncio.sleep(self._poll_seconds)
        finally:
            self._watchers -= 1

    async def _allocate(self, stream: Stream[Any, Any]) -> None:
        """Asks nobody and cannot fail, since an error here fails the pod for good."""
        request: Any = await stream.recv_message()
        envs = [{"key": variable["name"], "value": variable["value"]} for variable in POD_ENV]
        marked = [{"envs": envs} for _ in request.container_requests]
        await stream.send_message(protocol.AllocateResponse(container_responses=marked))
