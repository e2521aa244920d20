"""The manifests that other systems publish, unedited. Their images' names are given to the lab's CUDA image."""

import json
import os
from pathlib import Path

import pytest
import yaml

FOLDER = os.environ.get("GPUSLICE_LAB_MANIFESTS")
GPU_MIB = 39538


def expected_mib(limits):
    """On each of the container's GPUs, as that system's documentation has it."""
    limits = {name.partition("/")[2]: int(value) for name, value in limits.items() if "/" in name}
    mib = limits.get("gpumem") or limits.get("gpu-mem", 0) * 1024
    return [mib or GPU_MIB * limits.get("gpumem-percentage", 100) // 100] * limits.get("gpu", 1)


@pytest.mark.parametrize("file", sorted(Path(FOLDER).glob("*.y*ml")) if FOLDER else [], ids=lambda file: file.stem)
def test_it_runs_with_its_caps_and_can_be_applied_twice(pods, gpu1, status, eventually, file):
    documents = [each for each in yaml.safe_load_all(file.read_text()) if each]
    asked = {each["metadata"]["name"]: each["spec"].get("template", each)["spec"]["containers"] for each in documents}
    pods.create(pods.manifest("puller", {}))
    pods.must("wait", "--for=condition=Ready", "--timeout=120s", "pod/puller")
    pods.must("delete", "pod", "puller")
    for image in {container["image"] for containers in asked.values() for container in containers}:
        full = ["docker.io/library/", "docker.io/", ""][min(image.count("/"), 2)] + image
        gpu1.check_output(f"ctr --namespace k8s.io images tag --force {pods.image}:latest {full}")

    for _ in range(2):
        pods.must("apply", "-f", "-", body={"apiVersion": "v1", "kind": "List", "items": documents})

    def started():
        found = pods.all()
        states = [each for pod in found.values() for each in pod["status"].get("containerStatuses") or [{}]]
        return len(found) == len(asked) and all(each.get("containerID") for each in states) and found

    for name in eventually(started, 120):
        for container in asked.get(name) or asked[name.rsplit("-", 2)[0]]:  # a Deployment's pod has two suffixes
            if "command" in container:
                seen = json.loads(pods.must("exec", name, "-c", container["name"], "--", *pods.tenant))["cuda_mib"]
            else:  # the lab's image then ends at once, and the pod keeps its share
                seen = [each["memory_mib"] for each in status(gpu1)["shares"] if each["pod"]["name"] == name]
            assert seen == expected_mib(container["resources"]["limits"])
    pods.must("delete", "deployments", "--all", "--cascade=orphan")
    pods.must("delete", "replicasets,pods", "--all", "--grace-period=1")


def test_a_site_that_counts_mib_keeps_its_manifests_and_their_variables(pods, play, eventually):
    def install(aliases):
        done = play("site.yml", "--tags=device_plugin", "-e", json.dumps({"device_plugin_resource_aliases": aliases}))
        assert done.returncode == 0, done.stdout

    install({"aliyun.com/gpu-mem": "MiB"})
    try:
        pod = pods.manifest("counted", {"aliyun.com/gpu-mem": 16276})
        eventually(lambda: pods.kubectl("apply", "-f", "-", body=pod).returncode == 0)
        assert pods.sees("counted")["cuda_mib"] == [16276]
        variables = pods.must("exec", "counted", "--", "cat", "/proc/1/environ").split("\0")
        assert {"ALIYUN_COM_GPU_MEM_CONTAINER=16276", "ALIYUN_COM_GPU_MEM_DEV=40960"} <= set(variables)
    finally:
        pods.must("delete", "pods", "--all")
        install({})
