"""A host that is a folder: what is found on it, what is planned, and what is left."""

import json
import os
from dataclasses import asdict

import pytest
from ansible_collections.gpuslice.cluster.plugins.module_utils._host.machine import Machine
from ansible_collections.gpuslice.cluster.plugins.module_utils._kube import kubelet as state_kubelet
from ansible_collections.gpuslice.cluster.plugins.module_utils._uninstall import apply as uninstall_apply
from ansible_collections.gpuslice.cluster.plugins.module_utils._uninstall import shares as uninstall_shares
from ansible_collections.gpuslice.cluster.plugins.module_utils._uninstall import state as uninstall_state
from ansible_collections.gpuslice.cluster.plugins.plugin_utils._host import facts
from ansible_collections.gpuslice.cluster.plugins.plugin_utils._power import plan as plan_power
from ansible_collections.gpuslice.cluster.plugins.plugin_utils._uninstall import plan as uninstall_plan

from gpuslice.daemon.ledger import Holder, Ledger, Life, PodContainer, Process
from gpuslice.daemon.store import SPARE
from lab.shell import write
from tests.engines.engines import Files
from tests.host.conftest import DRIVER, TOOLKIT, TOOLS, finished

UNITS, FRONT, DATA = "/etc/systemd/system", "/usr/bin/gpuslice-runtime", "/srv/images"
DEVICES, NOUVEAU = f"{UNITS}/gpuslice-nvidia-devices.service", "/etc/modprobe.d/gpuslice-nouveau.conf"
RULE = 'SUBSYSTEM=="memory", ATTR{state}="online"\n'
THEIRS = {
    "/usr/bin/runc": "",
    "/usr/lib/udev/rules.d/40-system.rules": RULE,
    "/etc/udev/rules.d/41-site.rules": RULE,
    f"{UNITS}/gpuslice.service.d/operators.conf": "",
    "/var/lib/gpuslice-notebooks/ada/work/thesis.ipynb": "",
    "/proc/sys/kernel/random/boot_id": "now\n",
}
OURS = {
    **dict.fromkeys([DEVICES, NOUVEAU, f"{UNITS}/gpuslice.service", f"{UNITS}/gpuslice.socket"], ""),
    **dict.fromkeys([f"{UNITS}/gpuslice-registry.service", f"{UNITS}/gpuslice-bundle.service"], ""),
    **dict.fromkeys(["/etc/gpuslice/config.json", "/opt/gpuslice/releases/a/bin/gpuslice", "/run/xgpu/version"], ""),
    **dict.fromkeys(["/etc/yum.repos.d/gpuslice-cuda.repo", "/var/lib/gpuslice-notebooks/ada/config.json"], ""),
    **dict.fromkeys([f"{DATA}/docker/registry/v2/blob", "/srv/bundle/gpuslice-store", "/srv/bundle/objects/a"], ""),
    **{
        f"/etc/udev/rules.d/{name}.rules": plan_power.without_memory_onlining(RULE) for name in ("40-system", "41-site")
    },
    "/etc/gpuslice/registry/record.json": json.dumps({"version": 1, "data_folder": DATA}),
    "/etc/gpuslice/bundle-server.json": '{"folder": "/srv/bundle"}',
}
NO_ENGINES = {
    "engines": [],
    "handler_goes": False,
    "engines_name_toolkit": False,
    "containerd_images": [],
    "containerd_asking": [],
}
GROUPS = {"gpu": ["gpu1", "gpu2"], "kube_control_plane": ["cp1"]}


class Host:
    def __init__(self, root):
        self.root, self.machine, self.facts = root, Machine(root, str(root / "bin")), finished()
        self.facts["held"] = []
        write(root / "bin/systemctl", f'#!/bin/sh\necho "$@" >> {root}/bin/calls\n', 0o755)
        write(root / "bin/runc", "", 0o755)
        self.put(THEIRS)
        self.bare = self.files()

    def put(self, files):
        for name, text in files.items():
            write(self.machine.path(name), text)

    def install(self):
        self.put(OURS)
        self.machine.path(FRONT).symlink_to("/opt/gpuslice/current/bin/gpuslice-runtime")
        self.machine.path(f"{UNITS}/multi-user.target.wants").mkdir()
        self.machine.path(f"{UNITS}/multi-user.target.wants/gpuslice.service").symlink_to("/nowhere")

    def files(self):
        paths = [path for path in self.root.rglob("*") if not path.is_dir() and path.parent != self.root / "bin"]
        return {f"/{it.relative_to(self.root)}": os.readlink(it) if it.is_symlink() else it.read_text() for it in paths}

    def process(self, pid, started, **files):
        self.put({f"/proc/{pid}/{name}": text for name, text in files.items()})
        self.put({f"/proc/{pid}/stat": f"{pid} (a) b) S {'1 ' * 18}{started} 0"})

    def found(self, **more):
        return {**uninstall_state.read(Files(), self.machine, DATA, "/var/lib/gpuslice-bundle"), **more}

    def plan(self, found=None, **options):
        platform = facts.platform(self.facts)
        return uninstall_plan.plan(self.facts, found or self.found(), platform, uninstall_plan.Options(**options))

    def uninstall(self, check_mode=False, **options):
        return uninstall_apply.perform(self.machine, self.plan(**options).removal, check_mode)


@pytest.fixture
def host(tmp_path, monkeypatch):
    monkeypatch.setattr(uninstall_state, "_engines", lambda *_: NO_ENGINES)
    return Host(tmp_path)


def ledger(*holders, boot="now"):
    return Ledger(holders).dumps(boot=boot)


def holder(name, pid, started=7, pod=None, **life):
    return Holder(name, "pod" if pod else "container", name, (), Life((Process(pid, started),), **life), pod)


def test_a_host_that_never_had_gpuslice_has_nothing_to_do_whatever_is_asked(host):
    host.put({f"{DATA}/docker/registry/v2/blob": "an adopted registry's"})
    plan = host.plan(driver=True, registry_data=True)
    assert (any(asdict(plan.removal).values()), plan.notes, plan.problems) == (False, [], [])


def test_ours_goes_and_the_images_and_what_the_driver_needs_only_on_request(host):
    host.install()
    installed = host.files()
    assert host.uninstall(check_mode=True)["changed"] and host.files() == installed
    host.uninstall()
    staying = {NOUVEAU, "/etc/udev/rules.d/40-system.rules", f"{DATA}/docker/registry/v2/blob", f"{DATA}/gpuslice-kept"}
    assert set(host.files()) == {*host.bare, *staying}
    assert (host.root / "bin/calls").read_text().splitlines()[0] == "stop gpuslice.socket"
    assert not host.uninstall()["changed"]
    host.uninstall(driver=True, registry_data=True)
    assert host.files() == host.bare
    assert not any(map(host.machine.exists, ("/etc/gpuslice", "/opt/gpuslice", DATA, "/srv/bundle")))


@pytest.mark.slow
def test_a_run_that_ends_at_any_file_is_finished_by_the_next(tmp_path, monkeypatch):
    monkeypatch.setattr(uninstall_state, "_engines", lambda *_: NO_ENGINES)
    remove, calls = uninstall_apply._remove, []

    def failing(*arguments):
        calls.append(arguments)
        if len(calls) == fatal:
            raise InterruptedError
        remove(*arguments)

    monkeypatch.setattr(uninstall_apply, "_remove", failing)
    for fatal in range(1, 100):
        host = Host(tmp_path / str(fatal))
        host.install()
        calls.clear()
        try:
            host.uninstall(driver=True, registry_data=True)
            break
        except InterruptedError:
            host.uninstall(driver=True, registry_data=True)
        assert host.files() == host.bare
    assert fatal > 15


def test_a_link_to_runc_stands_in_for_as_long_as_a_shim_calls_our_runtime(host):
    host.install()
    host.process(5, 7, comm="containerd-shim\n", **{"cwd/runtime": FRONT})
    host.uninstall()
    assert host.files()[FRONT] == str(host.root / "bin/runc")
    assert not host.uninstall()["changed"]
    host.process(5, 7, comm="another\n")
    assert host.uninstall()["removed"] == [FRONT]
    assert FRONT not in host.files()


@pytest.mark.parametrize(
    "place",
    ["/var/lib/gpuslice/ledger.json", f"/run/gpuslice/{SPARE}", "/run/gpuslice/shares/a/holder.json"],
)
def test_running_shares_are_known_from_any_copy_of_the_ledger_and_ended_ones_are_not(host, place):
    host.put({uninstall_shares.LEDGERS[0]: "{damaged"})
    holders = (
        holder("runs", 10),
        holder("ended", 11),
        holder("its-pid-was-reused", 10, started=3),
        holder("outlived-runc", 11, runtime_state="/run/runc/a"),
        holder("a", 10, pod=PodContainer("u", "team", "trainer", "c")),
    )
    host.put({place: ledger(*holders), "/run/runc/a/state.json": '{"init_process_pid": 10, "init_process_start": 7}'})
    host.process(10, 7)
    assert host.found()["shares"] == ["container outlived-runc", "container runs", "pod team/trainer"]
    host.put({place: ledger(*holders, boot="the last")})
    assert host.found()["shares"] == []


def test_a_process_that_runs_capped_without_the_daemon_is_a_share_and_stops_a_removal_under_way(host):
    host.install()
    removal = host.plan().removal
    host.put({"/tmp/gpuslice-a/share/page": ""})
    host.process(12, 7, comm="python3\n", environ="A=b\0GPUSLICE_SHARE_DIR=/tmp/gpuslice-a/share\0")
    before = host.files()
    with pytest.raises(ValueError, match=r"process python3 \(pid 12\)"):
        uninstall_apply.perform(host.machine, removal, False)
    assert host.files() == before


def test_so_is_a_server_that_has_set_its_title_over_its_environment(host):
    folder = f"/tmp/gpuslice-a/{'5e' * 16}/share"
    host.put({f"{folder}/limits": ""})
    maps = "7f00-7f01 r--s 00000000 00:1b 4     {}/limits\n"
    host.process(12, 7, comm="VLLM::Engine\n", environ="\0" * 40, maps=maps.format(folder))
    host.process(13, 7, comm="contained\n", environ="", maps=maps.format("/.gpuslice/share"))
    assert host.found()["shares"] == ["process VLLM::Engine (pid 12)"]


def test_a_ledger_of_a_later_release_is_not_taken_for_an_empty_one(host):
    host.put({uninstall_shares.LEDGERS[0]: '{"version": 2}'})
    with pytest.raises(ValueError, match="version 2"):
        host.found()


def test_a_driver_that_we_installed_keeps_its_unit_and_goes_on_request_unless_it_is_in_use(host):
    host.install()
    found = host.found(packages=dict.fromkeys([*DRIVER, *TOOLS], "driver"))
    removal = host.plan(found).removal
    assert (removal.packages, DEVICES in removal.paths, removal.unload_driver) == ([], False, False)
    removal = host.plan(found, driver=True).removal
    assert (removal.packages, DEVICES in removal.paths, removal.unload_driver) == ([*DRIVER, *TOOLS], True, True)
    host.facts["card_users"] = ["python (4)"]
    assert "python (4)" in host.plan(found, driver=True).problems[0]


def test_a_job_that_has_started_since_the_plan_keeps_its_driver(host):
    host.install()
    found = host.found(packages=dict.fromkeys([*DRIVER, *TOOLS], "driver"))
    removal = host.plan(found, driver=True).removal
    host.process(4, 7, comm="python\n")
    host.machine.path("/proc/4/fd").mkdir()
    host.machine.path("/proc/4/fd/3").symlink_to("/dev/nvidia0")
    before = host.files()
    with pytest.raises(ValueError, match=r"in use by python \(4\)"):
        uninstall_apply.perform(host.machine, removal, False)
    assert host.files() == before
    assert host.uninstall()["changed"]


def test_an_adopted_driver_is_neither_removed_nor_unloaded_on_request(host):
    host.install()
    plan = host.plan(host.found(packages={"nvidia-persistenced": "driver"}), driver=True)
    assert (plan.removal.packages, plan.removal.unload_driver) == (["nvidia-persistenced"], False)
    assert "nothing on the host shows that gpuslice installed it" in str(plan.notes)


@pytest.mark.parametrize(
    ("more", "going"),
    [
        ({}, {"toolkit", "docker"}),
        ({"docker_is_used": True}, {"toolkit"}),
        ({"engines_name_toolkit": True}, {"docker"}),
        ({"shims": {"/usr/bin/nvidia-container-runtime": ""}}, set()),
        ({"containers": [{"name": "a", "sees_cards": True, "asks_share": False}]}, {"docker"}),
    ],
)
def test_the_toolkit_and_docker_go_only_when_nothing_uses_them(host, more, going):
    packages = {**dict.fromkeys(TOOLKIT, "toolkit"), "docker.io": "docker"}
    plan = host.plan(host.found(**{"packages": packages, "docker_is_used": False, **more}))
    assert {packages[name] for name in plan.removal.packages} == going
    assert len(plan.notes) == 2 - len(going)


@pytest.mark.parametrize("program", ["", "/usr/sbin/runc"])
def test_containerd_stays_under_a_container_that_docker_does_not_know(host, program):
    host.process(5, 7, comm="containerd-shim\n", **{"cwd/runtime": program})
    plan = host.plan(host.found(packages=dict.fromkeys(["docker.io", "containerd"], "docker"), docker_is_used=False))
    assert plan.removal.packages == [] and "containers run through its containerd" in plan.notes[0]


def test_a_package_that_the_operator_holds_or_names_stays(host):
    host.facts["held"] = ["skopeo"]
    found = host.found(packages=dict.fromkeys(["skopeo", "zstd", "docker-registry"], "registry"))
    assert host.plan(found, keep_packages=["z*"]).removal.packages == ["docker-registry"]


def test_a_node_keeps_the_network_plugins_that_came_with_skopeo(host):
    found = host.found(packages=dict.fromkeys(["skopeo", "containernetworking-plugins"], "registry"))
    assert len(host.plan(found).removal.packages) == 2
    host.facts["units"]["kubelet.service"]["exists"] = True
    assert host.plan(found).removal.packages == ["skopeo"]


def test_skopeos_cache_goes_with_it_and_podmans_storage_stays(host, monkeypatch):
    monkeypatch.setattr(uninstall_apply, "_packages", lambda *_: ["skopeo"])
    storage = "/var/lib/containers/storage/db.sql"
    host.put({"/var/lib/containers/cache/blob-info-cache-v1.boltdb": "", storage: ""})
    host.uninstall()
    assert set(host.files()) == {*host.bare, storage}


def test_beside_an_adopted_registry_only_our_client_goes(host):
    host.facts["registry"]["foreign"] = {"unit": "docker-registry.service"}
    found = host.found(packages=dict.fromkeys(["skopeo", "docker-registry"], "registry"))
    assert host.plan(found).removal.packages == ["skopeo"]


def test_the_registry_and_the_clusters_parts_stay_while_a_host_outside_the_limit_may_need_them(host):
    never = host.found()
    host.install()
    has = host.found()
    assert uninstall_plan.to_ask(GROUPS, ["gpu1", "gpu2"]) == []
    assert uninstall_plan.to_ask(GROUPS, ["cp1", "gpu1"]) == ["gpu2"]
    assert uninstall_plan.site(GROUPS, {"gpu1": has, "gpu2": has}, []) == {"problems": [], "whole": False}
    assert uninstall_plan.site(GROUPS, {"cp1": has}, [{"item": "gpu2", "found": never}]) == {
        "problems": [],
        "whole": True,
    }
    assert uninstall_plan.site(GROUPS, {"cp1": never}, [{"item": "gpu2", "found": has}]) == {
        "problems": [],
        "whole": False,
    }
    elsewhere = {**GROUPS, "registry": ["gpu1"]}
    (problem,) = uninstall_plan.site(elsewhere, {"cp1": has}, [{"item": "gpu2", "found": has}])["problems"]
    assert "our scheduler and webhook run for gpu2" in problem
    refused = uninstall_plan.site(GROUPS, {"cp1": has}, [{"item": "gpu1", "found": has}, {"item": "gpu2"}])
    assert "cp1 serves the registry and the bundle to gpu1, gpu2 (which does not answer)" in refused["problems"][0]


def test_the_slots_that_the_kubelet_remembers_do_not_pass_for_nvidias_plugin(host):
    checkpoint = {"Data": {"RegisteredDevices": {"nvidia.com/gpu": ["slot-0", "slot-1"]}}}
    host.put({f"{state_kubelet.PLUGINS}/kubelet_internal_checkpoint": json.dumps(checkpoint)})
    assert state_kubelet.plugin(host.machine) == "gpuslice"
    host.put({f"{state_kubelet.PLUGINS}/nvidia-gpu.sock": ""})
    assert state_kubelet.plugin(host.machine) == "nvidia"


def test_a_stopped_container_that_asks_for_a_share_stops_the_uninstall(host):
    stopped = {"name": "trainer", "sees_cards": True, "asks_share": True}
    found = host.found(containers=[stopped])
    assert not host.plan(found).problems  # a host without gpuslice
    found["paths"]["sharing"] = ["/etc/gpuslice/config.json"]
    (problem,) = host.plan(found).problems
    assert "without their caps" in problem and "trainer" in problem


def test_containers_of_ctr_and_nerdctl_that_ask_for_a_share_are_found(host):
    script = """case "$*" in
        *"namespaces list"*) echo k8s.io moby team;;
        *"containers list"*) echo GPUSLICE_MEMORY=1g GPU_IDX=0 CUDA_DEVICE_SM_LIMIT=100 CUDA_DEVICE_MEMORY_LIMIT=0;;
        *) echo '{"process": {"env": ["'$8'"]}}';;
    esac"""
    write(host.root / "bin/ctr", f"#!/bin/sh\n{script}", 0o755)
    asking = [f"{name} in containerd's namespace team" for name in ("GPUSLICE_MEMORY=1g", "GPU_IDX=0")]
    assert uninstall_state._asking(host.machine) == asking

    write(host.root / "bin/ctr", "#!/bin/sh\necho context deadline exceeded >&2; exit 1", 0o755)
    with pytest.raises(ValueError, match="deadline exceeded"):
        uninstall_state._asking(host.machine)
