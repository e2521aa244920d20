"""The relay between a mock API server and the real daemon, on simulated GPUs."""

import base64
import json
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from gpuslice import client
from gpuslice.kube import pods, report, usage
from gpuslice.kube.device_plugin.relay import Relay
from gpuslice.placement import Grant
from gpuslice.request import Refusal

SHARE = {"gpuslice.io/memory": "2Gi", "gpuslice.io/compute": "30"}
WHOLE = {"nvidia.com/gpu": "1"}


@pytest.fixture
def daemon(sim, tmp_path, eventually):
    with tempfile.TemporaryDirectory() as folder:  # short enough for a socket's path
        path = Path(folder, "daemon.sock")
        paths = {"socket": path, "config": tmp_path / "none", "ledger": tmp_path / "ledger", "run-folder": folder}
        paths.update({"library": "/libgpuslice.so", "pod-wait": 0})
        command = [sys.executable, "-m", "gpuslice", "daemon", *(f"--{name}={path}" for name, path in paths.items())]
        environment = {**os.environ, **sim.env(), "PYTHONPATH": os.pathsep.join(sys.path)}
        with subprocess.Popen(command, env=environment) as process:
            try:
                eventually(path.exists)
                yield str(path)
            finally:
                process.kill()


def synced(api, daemon, *listed, labels=None, annotations=None):
    """The kubelet's folder is that of the daemon's socket."""
    relay = Relay(api, "n", daemon, folder=Path(daemon).parent)
    labels = {"nvidia.com/gfd.timestamp": "1", **(labels or {})}  # so that the plugin has no labels to write
    relay.put_node({"metadata": {"name": "n", "labels": labels, "annotations": annotations}}, True)
    for pod in listed:
        relay.put_pod(pod, True)
    relay.pods_listed({pod["metadata"]["uid"] for pod in listed})
    relay.sync()
    return relay


def annotations(api_server):
    patches = [patch["metadata"]["annotations"] for path, patch in api_server.writes if path == "nodes/n/status"]
    return [each for each in patches if "gpuslice.io/report" in each][-1]


def published(api_server):
    return report.read(annotations(api_server)["gpuslice.io/report"])


def events(api_server, kind="Node"):
    written = [event for path, event in api_server.writes if path.endswith("/events")]
    return [event for event in written if event["involvedObject"]["kind"] == kind]


def allocate(daemon, answer=b"GPUSLICE_POD", **slots):
    """Record, as the kubelet does, that each pod holds these slots."""
    entry = {"ContainerName": "c0", "ResourceName": "nvidia.com/gpu", "AllocResp": base64.b64encode(answer).decode()}
    record(daemon, [{"PodUID": f"uid-{name}", "DeviceIDs": ids, **entry} for name, ids in slots.items()])


def record(daemon, entries):
    text = json.dumps({"Data": {"PodDeviceEntries": entries}})
    Path(daemon).with_name("kubelet_internal_checkpoint").write_text(text)


@pytest.fixture
def start(daemon, tmp_path):
    """Have the daemon prepare a container's bundle, and return the GPUs that it then names."""

    def create(uid, container, *env, mounts=(), annotations=None):
        bundle = Path(tempfile.mkdtemp(dir=tmp_path))
        (bundle / "rootfs").mkdir()
        keys = {"container-type": "container", "sandbox-uid": uid, "container-name": container}
        spec = {
            "process": {"env": list(env)},
            "mounts": list(mounts),
            "annotations": {
                **{f"io.kubernetes.cri.{key}": value for key, value in keys.items()},
                **(annotations or {}),
            },
        }
        (bundle / "config.json").write_text(json.dumps(spec))
        client.call("create", daemon, id=bundle.name, bundle=str(bundle), root=str(tmp_path), pid=os.getpid())
        edited = json.loads((bundle / "config.json").read_text())
        assert not any("cdi.k8s.io" in key for key in edited["annotations"])
        (visible,) = [entry for entry in edited["process"]["env"] if entry.startswith("NVIDIA_VISIBLE_DEVICES=")]
        return visible.partition("=")[2]

    return create


def test_a_pod_gets_the_granted_card_with_the_caps_of_its_limits_until_it_ends(api, api_server, daemon, sim, pod):
    bound = pod("a", SHARE, nodeName="n")
    grants = {"c0": (Grant(sim.cards[1].uuid, 9999, 99),)}
    bound["status"]["conditions"] = [pods.grant_condition(pods.Claim("n"), grants, "")]
    relay = synced(api, daemon, bound, pod("plain", {}), pod("invalid", {"gpuslice.io/compute": "0"}))
    found = published(api_server)
    assert (len(relay.health()), found.counted) == (2, {("uid-a", "c0")})
    assert [(room.memory_mib - room.free_memory_mib, room.free_compute) for room in found.rooms] == [
        (0, 100),
        (2048, 70),
    ]

    relay.sync()
    assert len(api_server.writes) == 1

    bound["status"]["phase"] = "Succeeded"
    relay.put_pod(bound, True)
    relay.sync()
    assert published(api_server).counted == set()


def test_a_restarted_plugin_ends_no_share_before_it_has_the_whole_list(api, daemon, pod):
    synced(api, daemon, pod("a", SHARE, nodeName="n"))
    restarted = Relay(api, "n", daemon, folder=Path(daemon).parent)
    restarted.put_node({"metadata": {"name": "n"}}, True)
    restarted.sync()
    assert len(client.call("status", daemon)["shares"]) == 1
    assert (len(restarted.health()), "has not listed" in restarted.problem()) == (2, True)


def test_the_nodes_label_sets_the_daemons_mode(api, daemon):
    synced(api, daemon, labels={"ccse.node.gpu.schedule": "egpu"})
    assert client.call("status", daemon)["mode"] == "memory"


def test_a_silent_daemon_is_reported_and_no_slot_count_is_made_up(api, api_server, tmp_path):
    relay = synced(api, str(tmp_path / "none.sock"))
    assert relay.health() is None
    assert "The daemon does not answer" in relay.problem()
    assert "The daemon does not answer" in str(api_server.writes)


def test_a_lost_card_is_withdrawn_and_returned_with_one_event_each(api, api_server, daemon, sim, pod):
    running = pod("a", WHOLE, nodeName="n")
    allocate(daemon, a={"-1": ["slot-1"]}, ended={"-1": ["slot-0"]})
    relay = synced(api, daemon, running)
    assert (relay.health(), events(api_server)) == ({"slot-0": True, "slot-1": True}, [])

    sim.fault("lost", 1)
    api_server.failures["events"] = 503
    relay.sync()
    assert relay.health() == {"slot-0": False, "slot-1": True}
    api_server.failures.clear()
    relay.sync()

    relay = synced(api, daemon, running, annotations=annotations(api_server))
    sim.fault("clear")
    relay.sync()
    assert relay.health() == {"slot-0": True, "slot-1": True}
    assert published(api_server).counted == {("uid-a", "c0")}
    _, withdrawn, *_ = told = events(api_server)
    assert [event["reason"] for event in told] == ["GpuLost", "CardWithdrawn", "CardsAvailable", "CardReturned"]
    assert f"GPU 1 ({sim.cards[1].uuid}) is lost" in withdrawn["message"]
    granted, lost = events(api_server, "Pod")
    assert (lost["type"], lost["reason"]) == ("Warning", "GpuLost")
    assert f"c0 has all of GPU 0 ({sim.cards[0].uuid}) on n" in granted["message"]


def test_a_pod_of_nvidias_plugin_is_counted_on_its_busy_card_and_restarts_there(api, daemon, sim, pod, start):
    uuid = sim.cards[1].uuid
    tenant = [sys.executable, Path(__file__).parents[1] / "daemon/tenant.py", "1000", "0"]
    environment = {**os.environ, **sim.env(), "PYTHONPATH": os.pathsep.join(sys.path), "CUDA_VISIBLE_DEVICES": uuid}
    with subprocess.Popen(tenant, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            assert json.loads(process.stdout.readline())["allocated"]
            assert client.call("status", daemon)["cards"][1]["outside_memory_mib"] >= 1000
            allocate(daemon, b"NVIDIA_VISIBLE_DEVICES", old=[uuid])
            relay = synced(api, daemon, pod("new", SHARE), pod("old", WHOLE), pod("third", WHOLE))
            status = client.call("status", daemon)
        finally:
            process.kill()
    assert {share["name"]: share["card"] for share in status["shares"]} == {
        "team/old/c0": uuid,
        "team/new/c0": sim.cards[0].uuid,
    }
    assert relay.health() == {uuid: True, "slot-0": False}
    assert start("uid-old", "c0", "NVIDIA_VISIBLE_DEVICES=all") == uuid


def test_an_adopted_pod_keeps_the_cards_of_its_init_container_too(api, daemon, sim, pod):
    uuids = [card.uuid for card in sim.cards]
    entry = {"PodUID": "uid-a", "ResourceName": "nvidia.com/gpu", "AllocResp": None}
    entries = [{**entry, "ContainerName": name, "DeviceIDs": ids} for name, ids in [("i", uuids), ("c0", uuids[1:])]]
    record(daemon, entries)
    inits = [{"name": "i", "resources": {"limits": {"nvidia.com/gpu": "2"}}}]
    relay = synced(api, daemon, pod("a", WHOLE, initContainers=inits))
    assert [share["card"] for share in client.call("status", daemon)["shares"]] == uuids
    assert relay.health() == dict.fromkeys(uuids, True)


def test_a_slot_with_a_cards_name_pins_no_pod_of_ours_to_it(api, daemon, sim, pod):
    allocate(daemon, a=[sim.cards[1].uuid])
    synced(api, daemon, pod("a", WHOLE))
    assert [share["card"] for share in client.call("status", daemon)["shares"]] == [sim.cards[0].uuid]


def test_nothing_is_offered_while_nvidias_plugin_runs_or_the_kubelets_record_is_unreadable(api, api_server, daemon):
    with socket.socket(socket.AF_UNIX) as rival:
        rival.bind(str(Path(daemon).with_name("nvidia-gpu.sock")))
        rival.listen()
        relay = synced(api, daemon)
    assert relay.health() is None
    with pytest.raises(Refusal, match="NVIDIA's device plugin runs"):
        published(api_server)
    Path(daemon).with_name("kubelet_internal_checkpoint").write_text("{")
    relay.sync()
    assert (relay.health(), "is unreadable" in relay.problem()) == (None, True)
    allocate(daemon)
    relay.sync()
    assert len(relay.health()) == len(published(api_server).rooms) == 2
    assert [event["reason"] for event in events(api_server)] == ["CardsUnavailable", "CardsAvailable"]


def test_a_pod_that_forges_all_it_can_and_skips_the_webhook_gets_only_its_limits(api, daemon, sim, pod, start):
    everything = tuple(Grant(card.uuid, 40000, 100, whole=True) for card in sim.cards)
    grant = pods.grant_condition(pods.Claim("n"), {"c0": everything, "c1": everything}, "")["message"]
    forger = pod("a", {**SHARE, "gpuslice.io/total-memory": "80Gi"}, {}, nodeName="n", schedulerName="own")
    forger["metadata"]["annotations"] = {"gpuslice.io/Granted": grant, "gpuslice.io/report": grant}
    forger["metadata"]["labels"] = {"aliyun.com/gpu-count": "2"}
    victim = pod("b", WHOLE)
    uid, victim["metadata"]["uid"] = "a" * 32, "b" * 32
    forger["metadata"]["uid"] = uid
    synced(api, daemon, forger, victim)

    env = ["NVIDIA_VISIBLE_DEVICES=all", "GPUSLICE_POD=1", "GPUSLICE_GPUS=2", "GPUSLICE_MEMORY=100%", "GPU_IDX=0,1"]
    env += ["AMP_VGPU_ENABLE=1", "GPU_UTIL_PER_DEVICE=100"]
    cdi = {"cdi.k8s.io/x": "nvidia.com/gpu=all"}
    mount = {"destination": "/dev/termination-log", "source": f"/data/kubelet/pods/{uid}/containers/c0/1a2b"}
    assert start("b" * 32, "c0", *env, mounts=[mount], annotations=cdi) == sim.cards[0].uuid
    assert start(uid, "c1", *env, annotations=cdi) == "void"
    with pytest.raises(Refusal, match="has not listed"):
        start("uid-without-limits", "c0", *env)
    running = [share for share in client.call("status", daemon)["shares"] if share["running"]]
    assert [(share["name"], share["memory_mib"], share["compute"]) for share in running] == [("team/a/c0", 2048, 30)]


def test_nothing_is_offered_beside_nvidias_dra_driver(api, api_server, daemon):
    relay = synced(api, daemon)
    relay._dra["v1"].put({"metadata": {"uid": "slice"}, "spec": {"devices": [{"name": "gpu-0"}]}})
    relay.sync()
    assert relay.health() == {"slot-0": False, "slot-1": False}
    with pytest.raises(Refusal, match="DRA driver"):
        published(api_server)


def test_slots_outlast_a_restart_of_the_daemon_but_not_its_absence(api, daemon, monkeypatch):
    relay = synced(api, daemon)
    os.unlink(daemon)
    for seconds, offered in ((3600, True), (0, False)):
        monkeypatch.setattr("gpuslice.kube.device_plugin.relay.RESTART_SECONDS", seconds)
        relay.sync()
        assert set(relay.health().values()) == {offered}


def test_a_pods_priority_and_spill_reach_the_daemon_and_come_back_in_the_report(api, api_server, daemon, pod):
    asked = pod("a", SHARE, nodeName="n")
    asked["metadata"]["annotations"] = {"gpuslice.io/priority": "high", "gpuslice.io/spill": "1Gi"}
    synced(api, daemon, asked)
    found = published(api_server)
    assert [(grant.priority, grant.spill_mib) for _, grant in found.shares] == [("high", 1024)]
    assert found.spill_limit_mib >= 1024
    [row] = usage.rows(client.call("status", daemon))
    assert (row["namespace"], row["gpu"], row["peak_memory_mib"], row["refused_allocations"]) == ("team", 0, 0, 0)


def test_a_gpu_that_is_cordoned_on_the_node_object_is_offered_to_nobody_and_has_not_failed(
    api, api_server, daemon, sim
):
    relay = synced(api, daemon, annotations={f"gpuslice.io/cordon.{sim.cards[1].uuid}": "a loud fan"})
    assert relay.health() == {"slot-0": True, "slot-1": False}
    assert ["a loud fan" in room.unusable for room in published(api_server).rooms] == [False, True]
    relay.put_node({"metadata": {"name": "n", "labels": {"nvidia.com/gfd.timestamp": "1"}}}, True)
    relay.sync()
    assert relay.health() == {"slot-0": True, "slot-1": True}
    assert [event["reason"] for event in events(api_server)] == ["CardCordoned", "CardReturned"]
