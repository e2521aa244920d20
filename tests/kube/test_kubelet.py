"""The plugin against a stand-in kubelet that speaks raw bytes, so that a wrong field number shows."""

import asyncio
import contextlib
import tempfile
from pathlib import Path

from grpclib.client import Channel, UnaryStreamMethod, UnaryUnaryMethod
from grpclib.const import Cardinality, Handler, Status
from grpclib.encoding.base import CodecBase
from grpclib.exceptions import GRPCError
from grpclib.server import Server

from gpuslice.kube.device_plugin.kubelet import Slots


class Raw(CodecBase):
    __content_subtype__ = "proto"

    def encode(self, message, _):
        return message

    def decode(self, data, _):
        return data


def field(number, value):
    return bytes([number << 3 | 2, len(value)]) + value


class Kubelet:
    def __init__(self, folder):
        self.folder, self.registered = folder, asyncio.Queue()

    def __mapping__(self):
        return {"/v1beta1.Registration/Register": Handler(self.register, Cardinality.UNARY_UNARY, bytes, bytes)}

    async def register(self, stream):
        if not (self.folder / "gpuslice.sock").exists():
            raise GRPCError(Status.UNKNOWN, "failed to dial device plugin")
        self.registered.put_nowait(await stream.recv_message())
        await stream.send_message(b"")

    @contextlib.asynccontextmanager
    async def running(self):
        for socket in self.folder.glob("*.sock"):
            socket.unlink()
        server = Server([self], codec=Raw())
        await server.start(path=str(self.folder / "kubelet.sock"))
        async with Channel(path=str(self.folder / "gpuslice.sock"), codec=Raw()) as self.channel:
            yield
        server.close()

    def method(self, name, kind=UnaryUnaryMethod):
        return kind(self.channel, f"/v1beta1.DevicePlugin/{name}", bytes, bytes)


def health(count):
    return {f"slot-{number}": number < 2 for number in range(count)}


def with_plugin(cards, scenario):
    async def run(folder):
        slots = Slots(folder, lambda: cards[0] and health(cards[0]), poll_seconds=0.05)
        task = asyncio.create_task(slots.run())
        await asyncio.wait_for(scenario(Kubelet(folder), slots), 60)
        task.cancel()

    with tempfile.TemporaryDirectory() as folder:  # short enough for a socket's path
        asyncio.run(run(Path(folder)))


REGISTRATION = field(1, b"v1beta1") + field(2, b"gpuslice.sock") + field(3, b"nvidia.com/gpu")


def devices(count):
    states = [b"Healthy", b"Healthy", b"Unhealthy", b"Unhealthy"][:count]
    return b"".join(field(1, field(1, b"slot-%d" % number) + field(2, state)) for number, state in enumerate(states))


def test_each_new_kubelet_is_told_of_each_slot_and_its_health():
    cards = [2]

    async def scenario(kubelet, slots):
        for _ in range(2):
            async with kubelet.running():
                assert await kubelet.registered.get() == REGISTRATION
                assert await kubelet.method("GetDevicePluginOptions")(b"") == b""
                async with kubelet.method("ListAndWatch", UnaryStreamMethod).open() as stream:
                    await stream.send_message(b"", end=True)
                    assert await stream.recv_message() == devices(cards[0])
                    assert slots.problem() == ""
                    cards[0] += 1
                    assert await stream.recv_message() == devices(cards[0])
                    await stream.cancel()

    with_plugin(cards, scenario)


def test_allocate_marks_each_container_and_names_no_card():
    async def scenario(kubelet, _):
        async with kubelet.running():
            await kubelet.registered.get()
            answer = await kubelet.method("Allocate")(field(1, field(1, b"slot-0")) + field(1, field(1, b"slot-1")))
            pairs = ((b"GPUSLICE_POD", b"1"), (b"NVIDIA_VISIBLE_DEVICES", b"void"))
            assert answer == field(1, b"".join(field(1, field(1, key) + field(2, value)) for key, value in pairs)) * 2

    with_plugin([2], scenario)


def test_nothing_is_registered_or_taken_over_until_the_cards_are_known():
    cards = [None]

    async def scenario(kubelet, slots):
        async with kubelet.running():
            await asyncio.sleep(0.3)
            assert kubelet.registered.empty()
            assert "not known yet" in slots.problem()
            assert not (kubelet.folder / "gpuslice").exists()
            cards[0] = 1
            assert await kubelet.registered.get() == REGISTRATION
            assert (kubelet.folder / "gpuslice").is_dir()

    with_plugin(cards, scenario)
