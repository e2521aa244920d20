import contextlib
import fcntl
import os
from dataclasses import replace

import pytest
from ansible_collections.gpuslice.cluster.plugins.module_utils._verify import engine as verify_engine
from ansible_collections.gpuslice.cluster.plugins.module_utils._verify import session as verify_session
from ansible_collections.gpuslice.cluster.plugins.module_utils._verify import trials as verify_trials
from ansible_collections.gpuslice.cluster.plugins.module_utils._verify.cards import Host
from ansible_collections.gpuslice.cluster.plugins.module_utils._verify.engine import ProbeError
from ansible_collections.gpuslice.cluster.plugins.module_utils._verify.room import Share, pod_share
from ansible_collections.gpuslice.cluster.plugins.module_utils._verify.trials import (
    ComputeTrial,
    GpusOptionTrial,
    LeftoverTrial,
    MemoryTrial,
)
from ansible_collections.gpuslice.cluster.plugins.plugin_utils._verify import pod as verify_pod

from gpuslice import pages

COMPUTE = ComputeTrial(30, 6)


class ObedientEngine(verify_engine.Engine):
    """Its containers take the time that their compute cap says."""

    def __init__(self):
        super().__init__(timeout=1)
        self.used, self.containers = set(), []
        self.meanwhile = lambda uuid: None

    def _containers(self):
        return list(self.containers)

    def _remove(self, name):
        self.containers.remove(name)

    def _images(self):
        return ["debian:12", "registry:5000/gpuslice/gpuslice:1"]

    def probe(self, variables, arguments):
        uuid = variables["NVIDIA_VISIBLE_DEVICES"]
        self.used.add(uuid)
        self.started.append(f"on-{uuid}")
        self.meanwhile(uuid)
        return {"rounds_ns": [1e9 / int(variables["GPUSLICE_COMPUTE"])] * 4}


@pytest.fixture
def engine():
    return ObedientEngine()


@pytest.fixture
def run(monkeypatch, engine, cards, status, tmp_path):
    monkeypatch.setattr(verify_session, "_LOCK", tmp_path / "lock")

    def run(trial, cards=cards, check_mode=False):
        monkeypatch.setattr(verify_session, "read_host", lambda: Host(cards))
        monkeypatch.setattr(verify_session, "read_status", lambda _: status)
        monkeypatch.setattr(verify_session, "choose_engine", lambda *_: engine)
        monkeypatch.setattr(verify_session, "_RETURN_SECONDS", 0)
        return verify_session.Session({"image": None, "engine": "auto", "timeout": 1}, check_mode).run(trial)

    return run


def tenant(uuid, **more):
    return {"id": "tenant", "card": uuid, "pod": None, "kind": "container", "compute": None, **more}


def verdicts(rows):
    return [row.verdict for row in rows]


def test_idle_cards_are_measured_in_the_sites_image(run, engine):
    assert verdicts(run(COMPUTE)) == ["ok", "ok"]
    assert engine.image == "registry:5000/gpuslice/gpuslice:1"


def test_the_containers_of_a_killed_run_are_removed_but_not_in_check_mode(run, engine):
    engine.containers += ["gpuslice-verify-0123456789ab", "my-gpuslice-verify-0123456789ab"]
    run(COMPUTE, check_mode=True)
    assert len(engine.containers) == 2
    run(COMPUTE)
    assert engine.containers == ["my-gpuslice-verify-0123456789ab"]


def test_a_verification_that_is_still_going_on_keeps_its_containers(run, engine, monkeypatch):
    engine.containers.append("gpuslice-verify-0123456789ab")
    monkeypatch.setattr(verify_session, "_TURN_TIMEOUTS", 0.1)
    with open(verify_session._LOCK, "w") as other:
        fcntl.flock(other, fcntl.LOCK_EX)
        assert {"Another verification" in row.why for row in run(COMPUTE)} == {True}
    assert engine.containers and not engine.used


def test_only_this_nodes_pods_that_no_run_waits_for_are_left_over():
    def pod(name, phase, minute, **spec):
        metadata = {"name": f"gpuslice-verify-{name}", "creationTimestamp": f"1970-01-01T00:{minute:02}:00Z"}
        return {"metadata": metadata, "spec": {"activeDeadlineSeconds": 60, **spec}, "status": {"phase": phase}}

    pods = [pod("ended", "Succeeded", 10, nodeName="a"), pod("unplaced", "Pending", 0)]
    pods += [pod("young", "Running", 10, nodeName="a"), pod("elsewhere", "Succeeded", 0, nodeName="b")]
    assert verify_pod.leftovers(pods, "a", now=610) == ["gpuslice-verify-ended", "gpuslice-verify-unplaced"]


def test_check_mode_starts_nothing(run, engine):
    assert verdicts(run(COMPUTE, check_mode=True)) == ["skipped", "skipped"]
    assert not engine.used


def test_a_card_with_a_share_or_a_stray_process_is_not_touched(run, engine, cards, status):
    status["shares"].append(tenant("GPU-0"))
    rows = run(COMPUTE, (cards[0], replace(cards[1], processes=1)))
    assert verdicts(rows) == ["skipped", "skipped"]
    assert all("busy" in row.why for row in rows)
    assert not engine.used


def test_memory_is_taken_only_if_the_ledger_and_the_card_both_have_it(run, engine, cards, status):
    status["cards"][0]["free_memory_mib"] = 2047
    assert verdicts(run(MemoryTrial(2048), (cards[0], replace(cards[1], free_memory_mib=2100)))) == ["skipped"] * 2
    assert not engine.used


def test_a_refusal_fails_unless_a_tenant_came_in_between(run, engine, status):
    def refuse(uuid):
        if uuid == "GPU-0":
            status["shares"].append(tenant(uuid))
        raise ProbeError("does not fit")

    engine.meanwhile = refuse
    assert verdicts(run(COMPUTE)) == ["skipped", "failed"]


def test_a_share_that_is_not_returned_fails(run, engine, status):
    engine.meanwhile = lambda uuid: status["shares"].append(tenant(uuid, id=f"on-{uuid}"))
    last = run(COMPUTE)[-1]
    assert (last.check, last.verdict) == ("shares returned", "failed")


def test_a_withheld_card_fails_and_is_not_called_busy(run, status):
    status["cards"][0].update(healthy=False, problem="had Xid 79", free_memory_mib=0)
    first, second = run(COMPUTE)
    assert (first.verdict, second.verdict) == ("failed", "ok")
    assert "Xid 79" in first.why


def test_an_excluded_card_has_no_row(run, status):
    status["cards"][0]["excluded"] = True
    assert [row.card for row in run(COMPUTE)] == ["1"]


@pytest.mark.parametrize(("mode", "verdict"), [("memory", "skipped"), ("memroy", "failed")])
def test_a_mode_that_grants_no_such_cap_is_named(run, status, mode, verdict):
    status["mode"] = mode
    assert [(row.verdict, mode in row.why) for row in run(COMPUTE)] == [(verdict, True)] * 2


def test_a_cap_that_is_switched_off_is_skipped_and_not_ok(run, status):
    status["cards"][0]["policy"] = "off"
    assert verdicts(run(COMPUTE)) == ["skipped", "ok"]


def test_a_host_with_no_card_fails(run):
    assert verdicts(run(COMPUTE, ())) == ["failed"]


def test_the_pod_asks_for_what_the_node_can_place(cards, status):
    assert pod_share(cards, status) == Share(256)
    status["shares"] = [tenant(card.uuid, kind="pod", compute=50) for card in cards]
    assert pod_share(cards, status) == Share(256, 1)
    status["mode"] = "whole"
    assert pod_share(cards, status) is None


@pytest.mark.parametrize(("name", "program"), [("docker", "docker"), ("containerd", "ctr")])
def test_a_container_that_hangs_is_removed(tmp_path, monkeypatch, name, program):
    container = tmp_path / "container"
    (tmp_path / program).write_text(f"""#!/bin/sh
case " $* " in
    *" start "* | *" run "*) touch {container}; exec sleep 60 ;;
    *" rm --force "* | *" containers delete "*) mv {container} {container}.removed ;;
esac
""")
    (tmp_path / program).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setattr(verify_engine, "_START_SECONDS", 0)
    with pytest.raises(ProbeError, match=r"no answer within 2 s.*verify_timeout"):
        verify_engine.choose_engine(name, 2).probe({}, ["cards"])
    assert container.with_suffix(".removed").exists()


@pytest.mark.parametrize("name", ["docker", "containerd"])
def test_every_wait_for_an_engine_grows_with_the_timeout(monkeypatch, name):
    def waits(timeout):
        def answer(_machine, *argv, **options):
            seen.extend([] if argv[0] == "systemctl" else [options["timeout"]])
            return verify_engine.Output("inspect" in argv, '{"version": 1}')

        seen = []
        monkeypatch.setattr(verify_engine.Machine, "run", answer)
        engine = verify_engine.choose_engine(name, timeout)
        engine.remove_leftovers()
        engine.use_image("mine:2")
        engine.probe({}, ["cards"])
        return seen

    usual = waits(60)
    assert len(usual) >= 4 and waits(600) == [10 * seconds for seconds in usual]


def test_a_job_that_an_old_driver_does_not_list_is_not_disturbed(run, engine, cards, status):
    status["cards"][0]["outside_memory_mib"] = 9000
    assert verdicts(run(COMPUTE, tuple(replace(card, processes=None) for card in cards))) == ["skipped", "ok"]
    assert engine.used == {"GPU-1"}


def test_a_card_that_drives_a_display_is_not_asked_for_whole(cards, status):
    status["mode"] = "whole"
    status["cards"][0]["outside_memory_mib"] = 300
    assert [pod_share([card], status) for card in cards] == [None, Share()]


def test_a_card_in_mig_mode_is_hidden_from_cuda_so_that_it_lists_the_others(tmp_path, monkeypatch, cards):
    probe = tmp_path / "probe"
    probe.write_text("""#!/bin/sh\nprintf '{"version": 1, "shown": "%s"}' "${CUDA_VISIBLE_DEVICES-all}"\n""")
    probe.chmod(0o755)
    monkeypatch.setattr(verify_engine, "PROBE", str(probe))
    assert verify_engine.probe_host(cards, 5)["shown"] == "all"
    assert verify_engine.probe_host([replace(cards[0], mig=True), cards[1]], 5)["shown"] == "GPU-1"


def test_an_image_that_docker_lists_under_its_short_name_is_not_pulled_again(engine):
    engine._pull = lambda: pytest.fail("it was pulled")
    assert engine.use_image("docker.io/library/debian:12")


def test_a_site_image_that_was_never_pushed_gives_way_to_the_hosts_but_a_users_own_does_not(engine):
    def pull():
        raise ProbeError("manifest unknown")

    engine._pull = pull
    engine.use_image("registry:5000/gpuslice/gpuslice:2")
    assert engine.image == "registry:5000/gpuslice/gpuslice:1"
    with pytest.raises(ProbeError, match="manifest unknown"):
        engine.use_image("mine:2")


@pytest.mark.parametrize(("mib", "verdict"), [(1632, "ok"), (2056, "failed"), (8, "failed")])
def test_a_container_with_no_cap_must_get_what_a_share_leaves(run, engine, status, monkeypatch, mib, verdict):
    reserved = []
    monkeypatch.setattr(verify_trials, "holding", lambda options, _: contextlib.nullcontext(reserved.append(options)))
    engine.probe = lambda *_: {"held_bytes": mib << 20, "refusal": "CUDA_ERROR_OUT_OF_MEMORY"}
    for card in status["cards"]:
        card["memory_mib"] = 40000
    status.update(unmanaged_get="leftover", shares=[tenant("GPU-1")])
    assert verdicts(run(LeftoverTrial())) == [verdict, "skipped"]
    assert reserved == [["--gpu=GPU-0", "--memory=37952MiB"]]
    status["cards"] *= 9
    assert verdicts(run(LeftoverTrial())) == ["skipped"] * 2
    assert LeftoverTrial.most_cards == pages.MAX_CARDS


@pytest.mark.parametrize(
    ("said", "verdict"), [("could not select device driver", "skipped"), ("no such file", "failed")]
)
def test_gpus_is_skipped_only_where_docker_awaits_its_restart(run, engine, said, verdict):
    def probe(variables, arguments, *options):
        assert options[0] == "--gpus"
        raise ProbeError(said)

    engine.probe = probe
    assert verdicts(run(GpusOptionTrial())) == [verdict] * 2


def test_a_cordoned_gpu_is_skipped_with_the_reason(run, engine, status):
    status["cards"][0]["cordon"] = "fan"
    assert [(row.verdict, "fan" in row.why) for row in run(COMPUTE)] == [("skipped", True), ("ok", False)]
