"""Containers on a host with its own kernel. The tests share them, since an emulated host is slow to start one."""

import itertools
import json
import shlex
from pathlib import Path

import pytest

pytestmark = pytest.mark.timeout(1800)

REPORT = Path(__file__).parents[3] / "gpuslice-report/verify.json"
WEIGHTS = itertools.count(512, 256)
CAPS = "--gpus device=0 -e GPUSLICE_MEMORY=2000MiB -e GPUSLICE_COMPUTE=20"


@pytest.fixture(scope="module")
def containers(gpu1, cuda_image):
    """`share` has caps and returns after a reboot. `unmanaged` names no cap."""
    for name, flags in {"share": f"--restart=always {CAPS}", "unmanaged": "--gpus device=1"}.items():
        gpu1.check_output(f"docker run --detach --init --name={name} {flags} {cuda_image} sleep infinity")
    yield
    gpu1.check_output("docker rm --force share unmanaged")


@pytest.fixture
def both_caps_hold(gpu1, containers, tenant):
    def check():
        seen = json.loads(gpu1.check_output("sh -c %s", f"docker exec share {shlex.join(tenant)} --fill --work=2000"))
        assert seen["cuda_mib"] == seen["nvml_mib"] == [2000]
        assert 1400 < seen["filled_mib"] < 2000  # the context takes the rest
        # Uncapped, it would take 2 s. A busy machine can only make it slower.
        assert seen["seconds"] > 0.8 * 10

    return check


def opens(host, container):
    """The GPUs whose device the kernel lets the container open."""
    script = 'for node in /dev/nvidia[0-9]*; do (: < "$node") && echo "$node"; done; true'
    return host.check_output("docker exec %s sh -c %s", container, script).split()


def test_site_yml_measured_both_caps_and_the_links_of_each_gpu():
    [host] = [host for host in json.loads(REPORT.read_text())["hosts"] if host["name"] == "gpu1"]
    assert {row["verdict"] for row in host["checks"]} == {"ok"}
    checks = [row["check"] for row in host["checks"]]
    assert [checks.count(name) for name in ("memory cap", "compute cap", "nvlink")] == [2, 2, 2]


def test_docker_has_cgroup_v2_and_the_systemd_driver_and_apparmor_confines_a_share(gpu1, containers):
    assert gpu1.check_output("docker info --format %s", "{{.CgroupVersion}} {{.CgroupDriver}}") == "2 systemd"
    assert gpu1.check_output("docker exec share cat /proc/self/attr/current") == "docker-default (enforce)"


def test_both_caps_hold_in_a_container(both_caps_hold):
    both_caps_hold()


def test_a_process_of_docker_exec_is_attributed_to_its_share(gpu1, containers, tenant, status, eventually):
    gpu1.check_output("sh -c %s", f"docker exec --detach share {shlex.join(tenant)} --fill --work=600000")

    def at_work():
        found = status(gpu1)
        return found if found["shares"][0]["used_compute"] else None

    try:
        found = eventually(at_work)
    finally:
        gpu1.check_output("docker restart --time=0 share")
    assert found["shares"][0]["used_memory_mib"] > 1900
    assert (found["cards"][0]["outside_memory_mib"], found["findings"]) == (0, [])


def renew_rules(host, *containers):
    """systemd 257 keeps a scope's device rules over a reload, but not over an update."""
    host.check_output("systemctl daemon-reload")
    host.check_output(f"docker update --cpu-shares={next(WEIGHTS)} {' '.join(containers)}")


def test_containers_keep_their_gpus_through_daemon_reload(gpu1, containers):
    before = {name: opens(gpu1, name) for name in ("share", "unmanaged")}
    assert [len(nodes) for nodes in before.values()] == [1, 1]
    renew_rules(gpu1, *before)
    assert {name: opens(gpu1, name) for name in before} == before


def test_a_container_from_before_the_shim_loses_its_gpu_and_gets_it_back(gpu1, cuda_image, run_module, request):
    gpu1.check_output(f"docker run --detach --init --name=older --runtime=runc --gpus device=1 {cuda_image} sleep 9999")
    request.addfinalizer(lambda: gpu1.check_output("docker rm --force older"))
    if gpu1.system_info.arch == "ppc64le":  # only the shim opens GPUs there, so this container has none to lose
        assert opens(gpu1, "older") == []
        return
    renew_rules(gpu1, "older")
    assert opens(gpu1, "older") == []
    assert run_module("gpu1", "engine_devices")["changed"]
    renew_rules(gpu1, "older")
    assert len(opens(gpu1, "older")) == 1


def test_a_container_comes_back_capped_after_a_reboot(gpu1, containers, reboot, both_caps_hold, status, eventually):
    reboot("gpu1")
    eventually(lambda: gpu1.run("docker exec share true").succeeded)
    both_caps_hold()
    assert [share["name"] for share in status(gpu1)["shares"] if share["kind"] != "pod"] == ["share"]
