import hashlib

import pytest
from ansible_collections.gpuslice.cluster.plugins.module_utils._engines import state as state_engines
from ansible_collections.gpuslice.cluster.plugins.module_utils._host.machine import Machine
from ansible_collections.gpuslice.cluster.plugins.plugin_utils._engines import plan as plan_engines


@pytest.mark.parametrize(
    ("path", "name"),
    [("var/snap/docker/current", "snap docker"), ("var/snap/microk8s/current", "microk8s"), ("bin/k0s", "k0s")],
)
def test_an_engine_that_is_no_package_gets_no_docker_beside_it_and_is_named(bare, tmp_path, path, name):
    (tmp_path / path).parent.mkdir(parents=True)
    (tmp_path / path).touch(0o755)
    bare["engines"] = {"others": state_engines.others(Machine(tmp_path, str(tmp_path / "bin")))}
    assert not plan_engines.needs_docker(bare, "auto", gpu=True)
    assert name in plan_engines.engine_problems(bare, "auto", "auto")[0]
    assert plan_engines.needs_docker(bare, "always", gpu=True) is (name != "snap docker")


def test_another_engine_is_no_problem_beside_one_of_ours_or_on_a_node_left_to_nvidias_plugin(bare):
    bare["engines"]["others"] = ["crio"]
    assert plan_engines.engine_problems(bare, "auto", "auto") == []
    bare["engines"]["containerd"], bare["kubelet"]["plugin"] = None, "nvidia"
    assert plan_engines.engine_problems(bare, "auto", "auto") == []
    assert plan_engines.engine_problems(bare, "auto", "gpuslice")


def test_a_docker_that_we_installed_and_never_turned_on_is_finished_and_the_operators_stays_off(bare):
    bare["engines"]["docker"] = {"running": False, "settled": None}
    assert not plan_engines.needs_docker(bare, "auto", gpu=True)
    bare["files"][plan_engines.UNFINISHED] = "digest"
    assert plan_engines.needs_docker(bare, "auto", gpu=True)


@pytest.mark.parametrize(("mounts", "refused"), [("true", False), ("false", True)])
def test_a_toolkit_that_would_give_a_share_no_gpu_is_named(bare, mounts, refused):
    accept = "accept-nvidia-visible-devices"
    bare["toolkit"]["config"] = f"{accept}-envvar-when-unprivileged = false\n{accept}-as-volume-mounts = {mounts}\n"
    assert ("as-volume-mounts = true" in str(plan_engines.engine_problems(bare, "auto", "auto"))) is refused
    assert plan_engines.engine_problems(bare, "auto", "nvidia") == []


GUARD = {name: {"path": f"/{name}", "content": ""} for name in ("script", "docker", "containerd")}


def test_a_host_whose_engines_are_right_needs_nothing_and_loses_the_guard_to_nvidias_plugin(bare):
    def planned(device_plugin="auto"):
        return plan_engines.plan(bare, True, device_plugin, "auto", None, GUARD)

    theirs = {"runtimes": {"nvidia-cdi": {"path": "nvidia-container-runtime.cdi"}, "crun": {"path": "crun"}}}
    docker = {"in_file": theirs, "live": theirs, "flagged": [], "knows_gpus": True, "settled": None, "guarded": False}
    bare["engines"] = {**dict.fromkeys(("containerd", "rancher", "trust", "unlisted_cards")), "docker": docker}
    settings = planned().docker_settings
    assert (settings["default-runtime"], list(settings["runtimes"])) == (
        "gpuslice",
        ["gpuslice", "nvidia", "nvidia-cdi"],
    )
    assert planned().docker and planned().guard_to_write == [GUARD["script"], GUARD["docker"]]

    docker.update(in_file=settings, live=settings)
    bare["files"] = dict.fromkeys(("/script", "/docker"), hashlib.sha256(b"").hexdigest())
    assert planned().guard_to_write  # systemd has not read it
    docker["guarded"] = True
    assert not planned().has_work
    assert planned("nvidia").guard_to_remove == ["/script", "/docker"]
    assert "gpuslice-runtime" not in str(planned("nvidia").docker_settings)
