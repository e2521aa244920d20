"""Shares in containers and pods that SELinux confines, on gpu2."""

import json
import shlex

import pytest

import lab.pods

pytestmark = pytest.mark.timeout(1800)

CAPS = "--gpus device=0 -e GPUSLICE_MEMORY=2000MiB -e GPUSLICE_COMPUTE=20"


def test_a_confined_container_has_both_caps(gpu2, cuda_image, tenant):
    assert gpu2.check_output("getenforce") == "Enforcing"
    script = "cat /proc/self/attr/current; echo; head -c1 /host-file || echo denied; "
    script += f"{shlex.join(tenant)} --fill --work=2000"
    docker = f"docker run --rm --volume=/root/.bashrc:/host-file:ro {CAPS} {cuda_image} sh -c {shlex.quote(script)}"
    context, host_file, report = gpu2.check_output("sh -c %s", docker).splitlines()
    assert (context.split(":")[2], host_file) == ("container_t", "denied")
    assert_capped(json.loads(report))


def test_a_confined_pod_has_both_caps(pods, monkeypatch):
    monkeypatch.setattr(lab.pods, "PATIENCE_SECONDS", 600)
    limits, there = {"gpuslice.io/memory": "2000Mi", "gpuslice.io/compute": 20}, {"kubernetes.io/hostname": "gpu2"}
    pods.create(pods.manifest("share", limits, "--fill", "--work=2000", nodeSelector=there))
    assert_capped(pods.sees("share"))
    assert pods.must("exec", "share", "--", "cat", "/proc/1/attr/current").split(":")[2] == "container_t"


def assert_capped(seen):
    assert seen["cuda_mib"] == seen["nvml_mib"] == [2000]
    assert 1400 < seen["filled_mib"] < 2000  # the context takes the rest
    assert seen["seconds"] > 0.8 * 10
