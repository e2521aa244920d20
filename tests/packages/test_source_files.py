import shutil

import pytest
from ansible_collections.gpuslice.cluster.plugins.module_utils._packages import source_files as package_source_files
from ansible_collections.gpuslice.cluster.plugins.module_utils._packages import step as package_step
from ansible_collections.gpuslice.cluster.plugins.plugin_utils._packages.plan import PIN_FILE
from ansible_collections.gpuslice.cluster.plugins.plugin_utils._packages.templates import CUDA_PIN

from lab import debian, mirror, repository

TOOLKIT = ["nvidia-container-toolkit", "libnvidia-container1"]


def test_the_toolkit_installs_from_the_added_source_which_is_added_once(system):
    assert system.add_sources()["problems"] == []
    assert system.step(install=TOOLKIT, same_version=True)["installed"] == dict.fromkeys(TOOLKIT, "1.17.8-1")
    again = system.source_plan()
    assert not (again["write"] or again["download"] or again["remove"])


def test_a_trial_sees_the_new_source_and_the_hosts_own_and_leaves_nothing(system):
    before = system.files("etc", "var/cache", "var/lib/apt", "var/tmp")
    result = system.add_sources(check_mode=True, query=["tool", TOOLKIT[0], "linux-headers-gone"])
    assert result["problems"] == []
    assert [offer["candidate"] for offer in result["packages"].values()] == ["1.10-1", "1.17.8-1", None]
    assert system.files("etc", "var/cache", "var/lib/apt", "var/tmp") == before


@pytest.mark.parametrize("check_mode", [True, False])
@pytest.mark.slow
def test_a_mirror_that_does_not_work_is_named_and_the_working_one_stays(system, check_mode):
    system.add_sources()
    before = system.files("etc")
    (problem,) = system.add_sources(check_mode, toolkit_url=f"{system.url}/typo")["problems"]
    assert f"{system.url}/typo" in problem and "set package_source_toolkit_url" in problem
    assert system.files("etc") == before


@pytest.mark.slow
def test_a_source_signed_by_another_key_is_taken_out_again(system):
    before = system.files("etc")
    (problem,) = system.add_sources(toolkit_key_url=f"{system.url}/base.asc")["problems"]
    assert "does not work" in problem and "signature" in problem.lower()
    assert system.files("etc") == before


def test_a_dead_proxy_is_named_before_any_change(system, dead_url):
    system.set_proxy(dead_url)
    assert f"proxy {dead_url}" in system.add_sources(check_mode=True)["problems"][0]


@pytest.mark.slow
def test_a_mirrors_password_is_in_a_file_for_root_alone_and_in_no_message(system):
    url = system.url.replace("://", "://me:hunter2@")
    assert "hunter2" not in str(system.add_sources(toolkit_url=f"{url}/typo"))
    assert system.add_sources(toolkit_url=f"{url}/stable")["problems"] == []
    (file,) = system.root.glob("etc/**/gpuslice-toolkit.*")
    assert file.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(("form", "name"), [("public.gpg", "binary"), ("public.asc", "text.gpg"), ("crlf", "crlf")])
@pytest.mark.slow
def test_a_key_works_in_either_format_whatever_its_name(apt, form, name):
    if form == "crlf":
        (apt.mirror / name).write_bytes((apt.mirror / "gpgkey").read_bytes().replace(b"\n", b"\r\n"))
    else:
        shutil.copy(repository.key("NVIDIA") / form, apt.mirror / name)
    assert apt.add_sources(toolkit_key_url=f"{apt.url}/{name}")["problems"] == []


def test_a_page_in_place_of_a_key_is_refused(apt):
    assert "no OpenPGP key: it starts with '<!DOCTYPE" in apt.add_sources(toolkit_key_url=f"{apt.url}/")["problems"][0]


def test_a_left_over_list_of_the_same_repository_is_used_and_apt_keeps_working(apt):
    entry = f"deb [signed-by={apt.mirror}/gpgkey.asc] {apt.url}/stable/deb/$(ARCH) /\n"
    shutil.copy(apt.mirror / "gpgkey", apt.mirror / "gpgkey.asc")
    apt.add_sources()
    apt.write("etc/apt/sources.list.d/nvidia-docker.list", entry)
    assert "Conflicting values" in apt.machine.run("apt-cache", "policy").errors
    assert apt.add_sources()["problems"] == []
    assert not list(apt.root.glob("etc/**/gpuslice*"))


@pytest.mark.slow
def test_a_left_over_list_whose_key_is_gone_is_named(apt):
    apt.write("etc/apt/sources.list.d/nvidia-docker.list", f"deb {apt.url}/stable/deb/{debian.architecture()} /\n")
    assert "has it from /etc/apt/sources.list.d/nvidia-docker.list" in apt.add_sources()["problems"][0]


@pytest.mark.parametrize("keys", [("a", "b"), ("a", ""), ("", "a"), ("a", "a"), ("", "")])
def test_two_lists_are_named_exactly_when_apt_stops_at_their_keys(apt, keys):
    for name, key in zip(("nvidia-container-toolkit", "nvidia-docker"), keys, strict=True):
        option = f"[signed-by=/{key}.gpg]" if key else ""
        apt.write(f"etc/apt/sources.list.d/{name}.list", f"deb {option} {apt.url}/old/$(ARCH) /\n")
    named = [one for one in apt.source_plan()["problems"] if "toolkit.list and /etc/apt/sources.list.d/nvidia-d" in one]
    assert bool(named) == ("Conflicting values" in apt.machine.run("apt-cache", "policy").errors)


@pytest.mark.slow
def test_the_pin_makes_nvidias_package_the_candidate_over_a_newer_one_of_the_distribution(apt):
    folder = apt.mirror / "cuda"
    mirror.write_flat(folder, "Debian", [{"name": "tool", "version": "1.5-1"}], folder, apt.mirror / "base.asc")
    repository.sign(folder, {"Origin": "Debian", "Label": "NVIDIA CUDA"}, apt.mirror / "base.asc")
    apt.add_source("cuda", f"{apt.url}/cuda")
    apt.write(PIN_FILE[1:], CUDA_PIN.render())
    assert apt.step(install=["tool"])["installed"] == {"tool": "1.5-1"}


@pytest.mark.slow
def test_a_trial_finds_a_driver_version_that_no_stream_offers_and_lists_those_that_are(system):
    def problems(*install):
        plan = {**system.source_plan(), "driver": [{"install": install, "same_version": True, "hint": "Choose."}]}
        return package_source_files.apply(package_step.manager_of(system.machine), {**plan, "query": []}, True)[
            "problems"
        ]

    assert problems("nvidia-driver-cuda=580.*", "nvidia-fabricmanager=580.*") == []
    (problem,) = problems("nvidia-driver-cuda=580.10.1", "nvidia-fabricmanager")
    assert "at one version. On offer: nvidia-driver-cuda 3:595.1.1-1, 3:580.10.1-1" in problem
