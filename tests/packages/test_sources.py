import hashlib

import pytest
from ansible_collections.gpuslice.cluster.plugins.filter import engines
from ansible_collections.gpuslice.cluster.plugins.filter import packages as provision
from ansible_collections.gpuslice.cluster.plugins.module_utils._packages import apt_sources, rpm_sources
from ansible_collections.gpuslice.cluster.plugins.module_utils._packages import specs as package_specs
from ansible_collections.gpuslice.cluster.plugins.plugin_utils._bundle import targets
from ansible_collections.gpuslice.cluster.plugins.plugin_utils._host import facts
from ansible_collections.gpuslice.cluster.plugins.plugin_utils._packages import settings as source_settings
from ansible_collections.gpuslice.cluster.plugins.plugin_utils._packages.plan import APT_FILE, PIN_FILE, RPM_FILE
from ansible_collections.gpuslice.cluster.plugins.plugin_utils._packages.repositories import Mirrors
from ansible_collections.gpuslice.cluster.plugins.plugin_utils._packages.templates import APT

DEBIAN_FILE, TOOLKIT_FILE = APT_FILE.format("debian"), APT_FILE.format("toolkit")
SETTINGS = {
    "gpu": True,
    "toolkit_url": "https://vendor.example/stable/",
    "toolkit_key_url": "https://vendor.example/key",
}
NON_FREE = ["contrib", "non-free", "non-free-firmware"]


def plan(host, **settings):
    return provision.source_plan(host, {}, **{**SETTINGS, **settings})


def added(host, path, **settings):
    files = {file["path"]: file["content"] for file in plan(host, **settings)["write"]}
    return apt_sources.parse(path, files.get(path, ""))


def lines(text):
    return apt_sources.parse("/etc/apt/sources.list", text)


def apply(host, result):
    for file in result["write"]:
        host["files"][file["path"]] = hashlib.sha256(file["content"].encode()).hexdigest()
        host["apt_sources"] += apt_sources.parse(file["path"], file["content"])
        host["rpm_sources"] += rpm_sources.parse(file["path"], file["content"])
    host["files"].update((key["path"], "key") for key in result["download"])


def test_the_components_come_from_the_hosts_own_mirror_with_its_own_key(bare):
    (source,) = added(bare, DEBIAN_FILE)
    own = bare["apt_sources"][0]
    assert source == {**own, "file": DEBIAN_FILE, "components": NON_FREE}


def test_only_the_components_that_are_lacking_are_added(bare):
    bare["apt_sources"] = lines(
        "deb http://a.example/debian/ bookworm main non-free-firmware # contrib\r\n"
        "deb http://b.example/debian bookworm contrib\n"
        "# deb http://a.example/debian bookworm non-free\n"
        "deb-src http://a.example/debian bookworm non-free\n"
        "deb http://a.example/debian bookworm-backports non-free\n"
    )
    assert [(s["url"], s["components"]) for s in added(bare, DEBIAN_FILE)] == [
        ("http://a.example/debian", ["non-free"])
    ]


def test_debian_11_has_no_firmware_component(bare):
    bare["distribution"].update(version="11", codename="bullseye")
    bare["apt_sources"] = lines("deb http://a.example/debian bullseye main")
    assert added(bare, DEBIAN_FILE)[0]["components"] == ["contrib", "non-free"]


def test_a_disabled_stanza_does_not_count(bare):
    stanza = "Types: deb\nURIs: http://mirror.example/debian\nSuites: bookworm\nComponents: non-free\nEnabled: no\n"
    bare["apt_sources"] += apt_sources.parse("/etc/apt/sources.list.d/off.sources", stanza)
    assert added(bare, DEBIAN_FILE)[0]["components"] == NON_FREE


def test_another_vendors_bookworm_main_is_not_taken_for_debian(bare):
    bare["apt_sources"] = lines("deb [signed-by=/usr/share/keyrings/vpn.gpg] https://vpn.example/debian bookworm main")
    assert "package_source_debian_url" in plan(bare)["problems"][0]
    bare["apt_sources"] += lines("deb http://10.0.0.1/apt bookworm main")
    bare["apt_sources"][1]["origin"] = "Debian"
    assert added(bare, DEBIAN_FILE)[0]["url"] == "http://10.0.0.1/apt"


def test_a_key_written_into_the_hosts_stanza_is_carried_over():
    key = "\n -----BEGIN PGP PUBLIC KEY BLOCK-----\n .\n AAAA\n -----END PGP PUBLIC KEY BLOCK-----"
    text = APT.render(
        sources=[
            {
                "url": "http://a.example/debian",
                "suite": "bookworm",
                "components": ["main"],
                "options": {"signed-by": key},
            }
        ]
    )
    assert apt_sources.parse("a.sources", text)[0]["options"] == {"signed-by": key}


def test_a_mirror_is_added_whole_with_its_key(bare):
    mirror = {"debian_url": "http://site.example/deb/", "debian_key_url": "http://site.example/key.gpg"}
    (source,) = added(bare, DEBIAN_FILE, **mirror)
    key = plan(bare, **mirror)["download"][0]
    assert (source["url"], source["components"]) == ("http://site.example/deb", ["main", *NON_FREE])
    assert source["options"] == {"signed-by": key["path"]} and key["path"].endswith(".gpg")


def test_a_mirror_that_the_host_already_uses_keeps_the_hosts_key(bare):
    mirror = {"debian_url": "http://mirror.example/debian", "debian_key_url": "http://mirror.example/key"}
    assert added(bare, DEBIAN_FILE, **mirror) == added(bare, DEBIAN_FILE)


def test_the_toolkits_repository_is_not_added_twice(bare):
    assert added(bare, TOOLKIT_FILE)[0]["url"] == "https://vendor.example/stable/deb/$(ARCH)"
    bare["apt_sources"] += lines("deb [signed-by=/k.gpg] https://vendor.example/stable/deb/amd64 /")
    assert added(bare, TOOLKIT_FILE) == []
    assert plan(bare)["download"] == []


def test_a_host_without_cards_gets_no_source_and_a_fresh_index_only_for_the_registry(bare):
    assert not any(plan(bare, gpu=False).values())
    result = plan(bare, gpu=False, registry_packages=["skopeo"])
    assert result["refresh"] and not result["write"]


def test_an_adopted_host_and_a_second_run_need_nothing(bare, ready):
    assert not any(plan(ready, registry=True).values())
    apply(ready, plan(bare))
    assert not any(plan(ready, registry=True).values())


def test_our_source_goes_once_the_host_has_the_components_itself(bare, ready):
    apply(ready, plan(bare))
    ready["apt_sources"][0]["components"] += NON_FREE
    assert plan(ready)["remove"] == [DEBIAN_FILE]


def test_a_new_key_url_replaces_the_old_key(bare, ready):
    first = plan(bare)
    apply(ready, first)
    second = plan(ready, toolkit_key_url="https://site.example/key")
    assert second["remove"] == [first["download"][0]["path"]]
    assert second["download"][0]["path"] in second["write"][0]["content"]


@pytest.mark.parametrize(("url", "secret"), [("https://u:p@site.example", True), ("https://site.example/a@b", False)])
def test_a_source_with_a_password_is_kept_secret(bare, url, secret):
    assert plan(bare, toolkit_url=url)["write"][1]["secret"] is secret


def ubuntu(host, text):
    host["distribution"] = {"id": "ubuntu", "version": "22.04", "codename": "jammy", "family": "debian"}
    return {**host, "kernel": "5.15.0-100-generic", "apt_sources": lines(text)}


def el(host, version="9.4", repos=""):
    host["distribution"] = {"id": "rocky", "version": version, "codename": "", "family": "el"}
    sources = rpm_sources.parse("/etc/yum.repos.d/theirs.repo", repos)
    return {**host, "kernel": "5.14.0-427.el9.x86_64", "apt_sources": [], "rpm_sources": sources}


def repos(host, **settings):
    files = plan(host, **{"docker_packages": ["docker-ce"], **settings})["write"]
    return {name: fields for file in files for name, fields in rpm_sources.sections(file["content"]).items()}


def test_ubuntu_gets_the_components_in_each_pocket_that_it_has_and_no_ppa_counts(bare):
    host = ubuntu(
        bare,
        "deb http://ppa.launchpad.net/team/x/ubuntu jammy main\n"
        "deb http://a.example/ubuntu jammy main restricted\n"
        "deb http://b.example/ubuntu jammy-security main multiverse\n"
        "deb http://a.example/ubuntu jammy-backports main\n",
    )
    assert [
        (s["url"], s["suite"], s["components"]) for s in added(host, DEBIAN_FILE, docker_packages=["docker.io"])
    ] == [
        ("http://a.example/ubuntu", "jammy", ["multiverse", "universe"]),
        ("http://b.example/ubuntu", "jammy-security", ["restricted", "universe"]),
    ]


def test_pockets_that_lack_different_components_are_written_once(bare, ready):
    text = "deb http://a.example/ubuntu jammy main restricted\ndeb http://a.example/ubuntu jammy-updates main\n"
    finished = ubuntu(ready, text)
    apply(finished, plan(ubuntu(bare, text), docker_packages=["docker.io"]))
    assert not any(plan(finished).values())


def test_a_debian_mirror_in_a_mixed_inventory_is_not_given_to_ubuntu(bare):
    host = ubuntu(bare, "deb http://a.example/ubuntu jammy main")
    assert added(host, DEBIAN_FILE, debian_url="http://site.example/debian")[0]["url"] == "http://a.example/ubuntu"


def test_nvidias_apt_repository_comes_with_its_pin_and_goes_when_the_distributions_driver_is_chosen(bare):
    result = plan(bare, driver={"nvidia_driver_source": "nvidia"}, cuda_url="http://site.example/repos/")
    assert "URIs: http://site.example/repos/debian12/x86_64\nSuites: /\n" in result["write"][-2]["content"]
    assert result["download"][-1]["url"] == "http://site.example/repos/debian12/x86_64/3bf863cc.pub"
    apply(bare, result)
    assert {APT_FILE.format("cuda"), PIN_FILE, result["download"][-1]["path"]} == set(plan(bare)["remove"])


def test_an_el_host_gets_four_signed_repositories_and_a_second_run_none(bare, ready):
    found = repos(el(bare))
    assert {name: fields["baseurl"] for name, fields in found.items()} == {
        "gpuslice-toolkit": "https://vendor.example/stable/rpm/x86_64",
        "gpuslice-cuda": f"{Mirrors.cuda_url}/rhel9/x86_64",
        "gpuslice-epel": f"{Mirrors.epel_url}/9/Everything/x86_64",
        "gpuslice-docker": f"{Mirrors.docker_url}/centos/9/x86_64/stable",
    }
    assert all(
        fields["gpgkey"] and "1" in (fields["gpgcheck"], fields.get("repo_gpgcheck")) for fields in found.values()
    )
    finished = el(ready)
    apply(finished, plan(el(bare), docker_packages=["docker-ce"]))
    assert not any(plan(finished).values())
    assert [file["path"] for file in plan(finished, epel_url="http://new.example")["write"]] == [
        RPM_FILE.format("epel")
    ]


THEIRS = """\
[epel]
metalink=https://mirrors.example/metalink?repo=epel-9&arch=$basearch
[cuda]
baseurl=https://old.example/cuda/rhel$releasever/${basearch}/
[docker-ce-stable]
baseurl=https://download.docker.com/linux/rhel/$releasever/$basearch/stable
"""


def test_repositories_that_an_el_host_has_are_used_unless_they_are_off_or_a_mirror_is_named(bare):
    assert list(repos(el(bare, repos=THEIRS))) == ["gpuslice-toolkit"]
    assert "gpuslice-epel" in repos(el(bare, repos=THEIRS.replace("[cuda]", "enabled=0\n[cuda]")))
    assert "gpuslice-cuda" in repos(el(bare, repos=THEIRS), cuda_url="http://site.example")


@pytest.mark.parametrize(
    "place",
    [
        "metalink=https://mirrors.example/metalink?repo=epel${releasever_minor:+-z}-$releasever&arch=$basearch",
        "metalink=https://mirrors.example/metalink?repo=epel-$releasever_major&arch=$basearch",
        "baseurl=https://site.example/pub/epel/$releasever${releasever_minor:+z}/Everything/$basearch/",
    ],
)
def test_el10s_own_epel_is_recognised(bare, place):
    assert "gpuslice-epel" in repos(el(bare, "10.0"))
    assert "gpuslice-epel" not in repos(el(bare, "10.0", repos=f"[epel]\n{place}\n"))


def test_el7_has_its_epel_in_the_archive(bare):
    assert repos(el(bare, "7.9"))["gpuslice-epel"]["baseurl"].endswith("/archive/epel/7/x86_64")


def test_with_a_bundle_no_source_is_planned_or_missed(bare):
    assert not any(plan({**bare, "apt_sources": []}, offline=True).values())


@pytest.mark.parametrize("url", ["mirror.example/cuda", "http://a.example/x y", "http://a.example\ngpgcheck=0"])
def test_a_mirror_that_is_no_url_is_refused(bare, url):
    result = plan(bare, cuda_url=url)
    assert "package_source_cuda_url" in result["problems"][0] and not result["write"]


def test_the_roles_defaults_are_those_that_other_roles_assume():
    defaults = facts.load(facts.FOLDER.parents[2] / "roles/package_source/defaults/main.yml")
    assert source_settings.mirrors(defaults) == source_settings.mirrors({}) == vars(Mirrors())


@pytest.mark.parametrize("architecture", ["x86_64", "aarch64", "ppc64le"])
@pytest.mark.parametrize("system", ["ubuntu 18.04", "ubuntu 24.04", "debian 13", "centos 7", "rhel 8.10", "rocky 10.0"])
def test_every_target_has_its_packages_and_keys_or_a_reason(system, architecture):
    needs = targets.needs(*system.split(), architecture, device_ids=["1eb8"])
    assert needs.problems or (package_specs.names(needs.packages["driver"]) and needs.packages["docker"])
    assert all(repository.key_urls and "$" not in repository.url for repository in needs.repositories)


@pytest.mark.parametrize(("version", "folder"), [("7.6", "centos7"), ("8.10", "centos8")])
def test_el_on_power_gets_the_toolkit_from_the_folder_that_has_it(bare, version, folder):
    host = {**el(bare, version), "architecture": "ppc64le"}
    host["cards"][0]["device_id"] = "1db5"
    assert repos(host)["gpuslice-toolkit"]["baseurl"] == f"https://vendor.example/stable/{folder}/ppc64le"


def test_ubuntu_26_04_has_nvidias_repository_with_its_own_key():
    needs = targets.needs("ubuntu", "26.04", "aarch64", variables={"nvidia_driver_source": "nvidia"})
    assert needs.repositories[-1].key_urls == [f"{Mirrors.cuda_url}/ubuntu2604/sbsa/60DF8A40.pub"]


def docker_plan(host, name, version):
    """For a host whose driver and toolkit work, and which has no engine."""
    host.update(distribution={"id": name, "version": version, "codename": "", "family": "el"}, engines={})
    variables = {"gpuslice_host": host, "groups": {"gpu": ["a"]}, "group_names": ["gpu"], "inventory_hostname": "a"}
    return provision.source_plan(host, {}, **source_settings.read(variables, list))


@pytest.mark.parametrize(
    ("system", "folder", "package"),
    [
        ("amzn 2", None, "docker"),
        ("amzn 2023", None, "docker"),
        ("alinux 3", "centos/8", "docker-ce"),
        ("fedora 43", "fedora/43", "docker-ce"),
        ("almalinux 8.10", "rhel/8", "docker-ce"),
        ("ol 9.4", "centos/9", "docker-ce"),
    ],
)
def test_a_relative_of_rhel_gets_docker_from_a_source_that_exists(ready, system, folder, package):
    result = docker_plan(ready, *system.split())
    assert [need["name"] for need in result["needed"]] == [f"{Mirrors.docker_url}/{folder}/x86_64/stable"] * bool(
        folder
    )
    assert (result["problems"], result["required"][0]) == ([], package)


def test_a_system_with_no_engine_and_no_known_docker_is_refused(ready):
    result = docker_plan(ready, "alinux", "4")
    assert "no package of Docker is known for alinux 4" in result["problems"][0] and not result["write"]


def test_docker_on_el_10_comes_with_the_running_kernels_extra_modules(ready):
    ready["kernel"], extra = "6.12.0-55.el10.aarch64+64k", "kernel-64k-modules-extra-6.12.0-55.el10.aarch64"
    assert extra in docker_plan(ready, "rocky", "10.0")["required"]
    assert extra in engines.docker_packages(ready, {})
    assert extra in targets.needs("rocky", "10", "aarch64", ready["kernel"]).packages["docker"]
    assert extra not in docker_plan(ready, "rocky", "9.4")["required"]
    ready["packages"][extra] = "6.12.0-55.el10"
    assert extra not in docker_plan(ready, "rocky", "10.0")["required"]


def test_the_drivers_packages_must_be_on_offer_unless_they_come_in_a_local_repository(bare):
    asked = [
        spec for need in plan(bare, driver={"nvidia_driver_version": "535.1.1"})["driver"] for spec in need["install"]
    ]
    assert "nvidia-smi=535.1.1" in asked and not any("headers" in spec for spec in asked)
    local = {"nvidia_driver_file": "nvidia-driver-local-repo-debian12-580.95.05_1.0-1_amd64.deb"}
    assert plan(bare, driver=local)["driver"] == []
