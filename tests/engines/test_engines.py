"""The modules' work on a host, against mocks for systemd and the two daemons."""

import json
import time
import tomllib

import pytest
from ansible_collections.gpuslice.cluster.plugins.module_utils._engines import api as engine_api
from ansible_collections.gpuslice.cluster.plugins.module_utils._engines import (
    containerd_apply,
    docker_apply,
    docker_config,
)
from ansible_collections.gpuslice.cluster.plugins.module_utils._engines import service as engine_service
from ansible_collections.gpuslice.cluster.plugins.module_utils._engines import state as state_engines
from ansible_collections.gpuslice.cluster.plugins.module_utils._engines.service import EngineError
from ansible_collections.gpuslice.cluster.plugins.plugin_utils._engines import plan as plan_engines

from tests.engines.engines import PLAIN, SHIM, Systemd, run_containerd

SETTINGS = {"default-runtime": "nvidia", "runtimes": {"nvidia": {"path": "/bin/sh"}}, "insecure-registries": ["r:5000"]}


def install_hook(docker):
    time.sleep(0.05)  # start times and file dates count in clock ticks
    (docker.path.parent / state_engines.NVIDIA_HOOK).touch(0o755)


def set_docker(docker, settings=SETTINGS, gpus=False):
    return docker_apply.ensure(docker, settings, None, gpus=gpus, restart="safe")


def test_docker_is_reloaded_once_and_keeps_its_other_keys(docker):
    assert set_docker(docker)["changed"]
    assert not set_docker(docker)["changed"]
    assert docker.actions == ["reload"]
    assert json.loads(docker.loaded) == {
        **SETTINGS,
        "bip": "10.0.0.1/24",
        "insecure-registries": ["old:5000", "r:5000"],
    }


def test_check_mode_shows_the_change_and_makes_none(docker):
    docker.check_mode = True
    result = set_docker(docker)
    assert "r:5000" in result["diff"]["after"]
    assert (result["changed"], docker.path.read_text(), docker.actions) == (True, docker.loaded, [])


@pytest.mark.parametrize("interrupted", ["not", "after the write", "after the reload"])
def test_gpus_gets_its_one_restart_and_containers_survive(docker, interrupted):
    install_hook(docker)
    if interrupted != "not":
        docker.path.write_text(json.dumps({**SETTINGS, "live-restore": True}))
    if interrupted == "after the reload":
        docker.loaded = docker.path.read_text()
    set_docker(docker, gpus=True)
    assert not set_docker(docker, gpus=True)["changed"]
    assert (docker.actions.count("restart"), docker.containers) == (1, 1)


def test_a_swarm_with_containers_is_not_restarted(docker):
    install_hook(docker)
    docker.swarm = "active"
    set_docker(docker, gpus=True)
    assert (docker.actions, "live-restore" in docker.loaded) == (["reload"], False)
    assert "--gpus" in docker.warnings[0]


def test_a_flag_in_an_environment_file_is_a_named_clash(docker, tmp_path):
    (tmp_path / "default").write_text('# options\nOPTIONS="--insecure-registry other:5000"\n')
    docker.properties = f"EnvironmentFiles={tmp_path}/default (ignore_errors=yes)"
    docker.path.write_text("{}")
    with pytest.raises(EngineError, match=r"insecure-registries.*--insecure-registry=other:5000"):
        set_docker(docker)
    assert (docker.path.read_text(), docker.actions) == ("{}", [])


def test_a_flag_that_already_says_it_keeps_the_key_out_of_the_file():
    flags = engine_service.flags(("dockerd", "--insecure-registry=r:5000", "--live-restore"))
    assert list(docker_config.without_flagged({**SETTINGS, "live-restore": True}, flags, "f")) == list(SETTINGS)[:2]


def test_a_silent_failure_to_reload_restores_the_file(docker):
    before, docker.deaf = docker.path.read_text(), True
    with pytest.raises(EngineError, match="does not show default-runtime"):
        set_docker(docker)
    assert docker.path.read_text() == before


def test_a_failed_restart_is_rolled_back_and_containers_survive(docker):
    install_hook(docker)
    docker.fatal = "nonsense"
    with pytest.raises(EngineError, match=r"bad key.*dockerd runs"):
        set_docker(docker, {"insecure-registries": ["nonsense"]}, gpus=True)
    assert ("nonsense" in docker.path.read_text(), docker.containers) == (False, 1)


@pytest.mark.parametrize(
    ("text", "cause"), [('{\n"a": 1,\n}', "line [23]"), ("[]", "JSON object"), ('{"a": 1, "a": 2}', "twice")]
)
def test_a_daemon_json_that_cannot_be_parsed_is_never_overwritten(docker, text, cause):
    docker.path.write_text(text)
    with pytest.raises(EngineError, match=f"daemon.json.*{cause}"):
        set_docker(docker)
    assert docker.path.read_text() == text


@pytest.mark.parametrize("text", ["", "\ufeff{}\r\n", "null", '{"runtimes": null}'])
def test_an_oddly_saved_file_behind_a_link_gives_the_clean_result(docker, tmp_path, text):
    (tmp_path / "real").write_text(text)
    docker.path.unlink()
    docker.path.symlink_to("real")
    set_docker(docker)
    assert json.loads((tmp_path / "real").read_text()) == SETTINGS


def test_a_runtime_that_is_not_installed_never_becomes_the_default(docker, tmp_path):
    with pytest.raises(EngineError, match="not installed"):
        set_docker(docker, {**SETTINGS, "runtimes": {"nvidia": {"path": f"{tmp_path}/missing"}}})
    assert "nvidia" not in docker.path.read_text()


@pytest.fixture
def containerd(tmp_path, monkeypatch):
    host = Systemd(tmp_path / "config.toml", "--config")
    host.path.write_text(f'version = 2\n[plugins."io.containerd.grpc.v1.cri".registry]\nconfig_path = "{tmp_path}/d"\n')
    monkeypatch.setattr(engine_api, "cri_config", host.cri_config)
    host.start()
    yield host
    host.stop()


def set_containerd(host, address="r:5000"):
    return run_containerd(host, **SHIM, registry={**PLAIN, "address": address})


def test_containerd_restarts_once_and_not_for_another_registry(containerd, tmp_path):
    assert set_containerd(containerd)["changed"]
    assert not set_containerd(containerd)["changed"]
    assert set_containerd(containerd, "new:5000")["changed"]
    assert containerd.actions == ["restart"]
    assert list(tomllib.loads((tmp_path / "d/new:5000/hosts.toml").read_text())["host"]) == ["http://new:5000"]


@pytest.mark.parametrize("registry", [PLAIN, None])
def test_a_new_file_among_containerds_imports_gets_a_look(containerd, tmp_path, registry):
    def is_set():
        state = state_engines.containerd(engine_service.read_unit("containerd.service"))
        return plan_engines._containerd_is_set(state, SHIM["binary"], registry)

    containerd.path.write_text('imports = ["conf.d/*.toml"]\n' + containerd.path.read_text())
    run_containerd(containerd, **SHIM, registry=registry)
    record = tmp_path / "config.toml.gpuslice-record"
    record.write_text(record.read_text().replace('"imports', '"not in 0.1.0'))
    assert not is_set()
    assert not run_containerd(containerd, **SHIM, registry=registry)["changed"] and is_set()
    (tmp_path / "conf.d").mkdir()
    (tmp_path / "conf.d/99-nvidia.toml").write_text("version = 2\n")
    containerd.start()
    assert not is_set()


def test_a_right_file_that_containerd_has_not_read_gets_its_restart(containerd):
    old = containerd.loaded
    set_containerd(containerd)
    containerd.loaded = old
    assert set_containerd(containerd)["changed"] and containerd.actions == ["restart"] * 2


@pytest.mark.parametrize(("fault", "value", "cause"), [("deaf", True, "does not show"), ("fatal", "nvidia", "bad key")])
def test_containerds_files_are_restored_when_the_change_does_not_hold(containerd, tmp_path, fault, value, cause):
    before = containerd.path.read_text()
    setattr(containerd, fault, value)
    with pytest.raises(EngineError, match=cause):
        set_containerd(containerd)
    assert (containerd.path.read_text(), list(tmp_path.glob("d/*/*"))) == (before, [])


def test_a_restart_that_would_kill_pods_is_refused_before_any_change(containerd):
    containerd.properties = "KillMode=control-group"
    with pytest.raises(EngineError, match="KillMode=process"):
        set_containerd(containerd)
    assert (containerd.path.read_text(), containerd.actions) == (containerd.loaded, [])


def test_without_the_hook_docker_is_not_restarted_and_the_operator_is_told(docker, monkeypatch):
    monkeypatch.setattr(state_engines, "NVIDIA_HOOK", "hook-that-is-not-installed")
    set_docker(docker, gpus=True)
    assert docker.actions == ["reload"]
    assert "Install the container toolkit" in docker.warnings[0]


def test_absent_is_in_force_after_a_reload_which_passes_over_missing_keys(docker):
    before = docker.path.read_text()
    install_hook(docker)
    set_docker(docker, gpus=True)
    docker.actions.clear()
    assert [docker_apply.take_back(docker, None)["changed"] for _ in range(2)] == [True, False]
    live = docker.docker_info(None)
    assert (live["DefaultRuntime"], live["Runtimes"], live["LiveRestoreEnabled"]) == ("runc", {}, False)
    assert (docker.path.read_text(), docker.actions, docker.containers) == (before, ["reload"], 1)


def test_a_restart_is_refused_where_an_old_option_would_keep_a_new_dockerd_down(docker):
    install_hook(docker)
    docker.path.write_text('{"storage-opts": ["overlay2.override_kernel_check=true"]}')
    with pytest.raises(EngineError, match="from version 24"):
        set_docker(docker, gpus=True)
    assert docker.actions == []


def test_docker_is_not_restarted_where_that_is_never_allowed(docker):
    install_hook(docker)
    docker_apply.ensure(docker, SETTINGS, None, gpus=True, restart="never")
    assert docker.actions == ["reload"] and "needs one restart" in docker.warnings[0]


def test_a_key_that_a_reload_would_not_show_is_refused(docker):
    with pytest.raises(EngineError, match="does not show mtu"):
        set_docker(docker, {"mtu": 1400})


def test_containerd_is_not_restarted_where_that_is_never_allowed(containerd):
    with pytest.raises(EngineError, match="restart is `never`"):
        run_containerd(containerd, **SHIM, restart="never")
    assert containerd.actions == []


def test_another_tools_rewrite_is_reported_by_check_mode_and_fixed_by_a_run(containerd):
    theirs = containerd.path.read_text() + "# kubespray\n"
    set_containerd(containerd)
    containerd.path.write_text(theirs)
    containerd.check_mode = True
    assert "/bin/sh" in set_containerd(containerd)["diff"]["after"]
    containerd.check_mode = False
    set_containerd(containerd)
    assert "/bin/sh" in containerd.loaded
    assert run_containerd(containerd, state="absent")["changed"]
    assert tomllib.loads(containerd.loaded) == tomllib.loads(theirs) and "# kubespray" in containerd.loaded


def test_with_no_file_the_runtimes_get_the_kubelets_cgroup_driver(containerd, tmp_path, monkeypatch):
    containerd.path.unlink()
    (tmp_path / "kubelet.yaml").write_text("cgroupDriver: systemd\n")
    monkeypatch.setattr(containerd_apply, "KUBELET_CONFIG", f"{tmp_path}/kubelet.yaml")
    run_containerd(containerd, **SHIM)
    assert containerd.loaded.count("SystemdCgroup = true") == 3


@pytest.mark.parametrize(
    ("choice", "engine", "gpu", "needed"),
    [
        ("auto", None, True, True),
        ("auto", None, False, False),
        ("auto", "containerd", True, False),
        ("auto", "others", True, False),
        ("always", "containerd", False, True),
        ("always", "docker", True, False),
        ("never", None, True, False),
    ],
)
def test_docker_is_installed_where_there_is_no_engine_or_on_request(choice, engine, gpu, needed):
    assert plan_engines.needs_docker({"engines": {"trust": {"docker": False}, engine: "x"}}, choice, gpu) is needed


@pytest.mark.parametrize(("restart", "actions"), [("safe", ["restart"]), ("never", [])])
def test_a_stopped_engine_is_started_unless_restarts_are_never_allowed(docker, containerd, restart, actions):
    for engine in (docker, containerd):
        engine.stop()
        engine.properties += "\nUnitFileState=enabled"
    docker_apply.ensure(docker, SETTINGS, None, gpus=False, restart=restart)
    run_containerd(containerd, **SHIM, restart=restart)
    for engine in (docker, containerd):
        assert engine.actions == actions
        assert "/bin/sh" in engine.path.read_text()
        assert any("is stopped" in warning for warning in engine.warnings) == (restart == "never")
