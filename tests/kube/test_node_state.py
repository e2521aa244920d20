import json

import pytest
from ansible_collections.gpuslice.cluster.plugins.module_utils._host.machine import Machine
from ansible_collections.gpuslice.cluster.plugins.module_utils._kube import kubelet as state_kubelet
from ansible_collections.gpuslice.cluster.plugins.plugin_utils._kube import kubelet as plan_kubelet

PLUGINS = state_kubelet.PLUGINS[1:]


def put(root, name, text=""):
    (root / name).parent.mkdir(parents=True, exist_ok=True)
    (root / name).write_text(text)


def uid(pid):
    return f"{pid:08}-0000-0000-0000-000000000000"


def container(root, pid, name, driver=True, env="", systemd=False):
    pod = f"kubepods-pod{uid(pid).replace('-', '_')}.slice" if systemd else f"pod{uid(pid)}"
    put(root, f"proc/{pid}/cgroup", f"0::/kubepods/{pod}/container\n")
    put(root, f"proc/{pid}/mountinfo", "1 2 8:1 / /usr/lib/libcuda.so.535 ro\n" if driver else "")
    put(root, f"proc/{pid}/environ", f"PATH=/bin\0{env}\0")
    put(root, f"proc/{pid}/root/dev/nvidia0")
    put(root, f"var/log/pods/{name.replace('/', '_')}_{uid(pid)}/main/0.log")


def test_pods_that_see_cards_are_told_apart_by_who_gave_them(tmp_path):
    container(tmp_path, 1, "monitoring/dcgm", systemd=True)
    container(tmp_path, 2, "team/cuda-image")
    container(tmp_path, 3, "team/share", env="GPUSLICE_POD=1")
    container(tmp_path, 4, "team/whole")
    container(tmp_path, 5, "kube-system/privileged", driver=False)
    container(tmp_path, 6, "kube-system/nvidia-device-plugin")
    put(tmp_path, f"proc/6/root/{PLUGINS}/kubelet.sock")
    data = {"PodDeviceEntries": [{"PodUID": uid(4), "ResourceName": "nvidia.com/gpu"}]}
    put(tmp_path, f"{PLUGINS}/kubelet_internal_checkpoint", json.dumps({"Data": data}))
    found = state_kubelet.read(Machine(tmp_path))
    assert (found["unasked"], found["holders"]) == (["monitoring/dcgm", "team/cuda-image"], ["team/share"])


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"kubelet_internal_checkpoint": "{"}, None),
        ({"kubelet_internal_checkpoint": '{"Data": {"RegisteredDevices": {"rdma/hca": []}}}'}, None),
        ({"kubelet_internal_checkpoint": '{"Data": {"RegisteredDevices": {"nvidia.com/mig-1g": []}}}'}, "nvidia"),
        ({"nvidia-gpu.sock": ""}, "nvidia"),
        (
            {
                "gpuslice/x": "",
                "kubelet_internal_checkpoint": '{"Data": {"RegisteredDevices": {"nvidia.com/gpu": []}}}',
            },
            "gpuslice",
        ),
    ],
)
def test_a_nodes_plugin_is_known_even_while_it_restarts(tmp_path, files, expected):
    for name, text in files.items():
        put(tmp_path, f"{PLUGINS}/{name}", text)
    assert state_kubelet.plugin(Machine(tmp_path)) == expected


def test_preflight_names_pods_that_will_lose_their_cards_with_the_setting():
    kubelet = {"plugin": "nvidia", "holders": [], "unasked": ["monitoring/dcgm", "team/cuda"]}
    [note] = plan_kubelet.notes(kubelet, "gpuslice", ["monitoring"])
    assert "team/cuda" in note and "dcgm" not in note
    assert "gpuslice_monitoring_namespaces: [monitoring, team]" in note
    assert plan_kubelet.notes(kubelet, "auto", []) == [plan_kubelet.LEFT_TO_NVIDIA]


def test_a_node_with_our_tenants_is_not_handed_to_nvidias_plugin():
    kubelet = {"plugin": "gpuslice", "holders": [f"team/p{number:02}" for number in range(25)], "unasked": []}
    [problem] = plan_kubelet.problems(kubelet, "nvidia")
    assert "team/p19 and 5 more" in problem
    assert plan_kubelet.problems(kubelet, "auto") == []


def test_nvidias_dra_driver_keeps_its_node_and_a_takeover_is_refused(tmp_path):
    put(tmp_path, "var/lib/kubelet/plugins_registry/gpu.nvidia.com-reg.sock")
    kubelet = state_kubelet.read(Machine(tmp_path))
    assert (state_kubelet.served_by(kubelet["plugin"], "auto"), plan_kubelet.problems(kubelet, "auto")) == (
        "nvidia",
        [],
    )
    assert "DRA driver" in plan_kubelet.notes(kubelet, "auto", [])[0]
    assert "would hand out the same GPUs" in plan_kubelet.problems(kubelet, "gpuslice")[0]


def test_the_operators_pods_are_expected_to_see_gpus_and_its_driver_must_move_to_the_host(tmp_path):
    container(tmp_path, 1, "gpu-operator/nvidia-operator-validator-x")
    container(tmp_path, 2, "gpu-operator/nvidia-dcgm-exporter-x")
    kubelet = state_kubelet.read(Machine(tmp_path))
    assert (kubelet["operator"], kubelet["unasked"], plan_kubelet.problems(kubelet, "gpuslice")) == (True, [], [])
    put(tmp_path, "run/nvidia/driver/usr/bin/nvidia-smi")
    [problem] = plan_kubelet.problems(state_kubelet.read(Machine(tmp_path)), "gpuslice")
    assert "nvidia.com/gpu.deploy.driver=false" in problem
