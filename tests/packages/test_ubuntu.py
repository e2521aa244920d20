"""Ubuntu's drivers with the real apt, on packages whose relations follow Canonical's packaging."""

import copy
import platform
import shutil

import pytest
from ansible_collections.gpuslice.cluster.plugins.filter import driver as filters
from ansible_collections.gpuslice.cluster.plugins.module_utils._packages.specs import PackageError
from ansible_collections.gpuslice.cluster.plugins.plugin_utils._bundle.builder.apt import Apt
from ansible_collections.gpuslice.cluster.plugins.plugin_utils._bundle.builder.downloads import Downloader
from ansible_collections.gpuslice.cluster.plugins.plugin_utils._bundle.builder.resolving import Repository
from ansible_collections.gpuslice.cluster.plugins.plugin_utils._packages.templates import CUDA_PIN

from lab import mirror, vendors
from tests.host.conftest import BARE
from tests.packages.conftest import package

KERNEL, OLD_KERNEL = "6.8.0-90-generic", "6.8.0-40-generic"


def server(version):
    branch, whole = f"{version[:3]}-server", f"{version}-0ubuntu2"
    common = f"nvidia-kernel-common-{branch} (= {whole})"
    modules = f"linux-modules-nvidia-{branch}-open"
    only_one = {"provides": "nvidia-kernel-common", "conflicts": "nvidia-kernel-common"}
    return [
        package(f"nvidia-kernel-common-{branch}", whole, **only_one),
        *(package(f"{name}-{branch}", whole, depends=common) for name in ("libnvidia-compute", "nvidia-utils")),
        package(f"nvidia-headless-no-dkms-{branch}-open", whole, depends=f"libnvidia-compute-{branch} (= {whole})"),
        package(f"nvidia-headless-{branch}-open", whole, depends=f"nvidia-headless-no-dkms-{branch}-open"),
        package(f"{modules}-{KERNEL}", "6.8.0-90.91", depends=common),
        package(f"{modules}-{OLD_KERNEL}", "6.8.0-40.40", depends=f"nvidia-kernel-common-{branch} (= 1)"),
        package(f"{modules}-generic", "6.8.0-90.91", depends=f"{modules}-{KERNEL}"),
    ]


def desktop(version):
    """Ubuntu and NVIDIA both have these names."""
    return [
        package("nvidia-dkms-580-open", version, depends="nvidia-kernel-common-580"),
        *(package(name, version) for name in ("nvidia-kernel-common-580", "libnvidia-compute-580")),
        package("libnvidia-decode-580", version, depends=f"libnvidia-compute-580 (= {version})"),
    ]


UBUNTU = [
    *server("580.95.05"),
    *server("595.58.03"),
    *(
        package(f"nvidia-{name}", "535.309.01-1", depends=f"nvidia-{name.replace('535', '580')}")
        for name in ("headless-535-server-open", "utils-535-server")
    ),
    *desktop("580.95.05-1ubuntu0.24.04.1"),
    *desktop("580.126.09-0ubuntu0.24.04.1"),
    package("linux-image-generic", "6.8.0-90.91"),
]
NVIDIA = desktop("580.95.05-0ubuntu1")


class Ubuntu:
    def __init__(self, system):
        self.system, self.host = system, copy.deepcopy(BARE)
        self.host["distribution"] = {"id": "ubuntu", "version": "24.04", "codename": "noble", "family": "debian"}
        self.host["kernel"], self.host["driver"]["headers"] = KERNEL, True
        self.folders = ours, theirs = system.mirror / "noble", system.mirror / "ubuntu2404"
        if not ours.exists():
            mirror.write_flat(ours, "Ubuntu", UBUNTU, ours, ours / "key.asc")
            vendors.write_cuda(theirs, NVIDIA, theirs)
            shutil.copy(theirs / "3bf863cc.pub", theirs / "key.asc")
        lines = [f"deb [signed-by={folder}/key.asc] {system.url}/{folder.name} /\n" for folder in self.folders]
        system.write("etc/apt/sources.list.d/base.list", "".join(lines))

    def plan(self, decide=filters.driver_plan, **variables):
        self.host.update(packages=self.system.installed(), held=self.system.held())
        return decide(self.host, {}, {f"nvidia_driver_{name}": value for name, value in variables.items()})

    def install(self, *decide, **variables):
        plan = self.plan(*decide, **variables)
        assert plan["problems"] == []
        for step in plan["steps"]:
            self.system.step(**step)
        return self.system.installed()

    def load(self, version):
        self.host["driver"].update(loaded=version, installed=version, module="nvidia.ko", works=True)


@pytest.fixture
def ubuntu(apt):
    return Ubuntu(apt)


@pytest.fixture
def secure(ubuntu):
    ubuntu.host["driver"].update(secure_boot=True, headers=False)
    ubuntu.system.step(install=["linux-image-generic"])
    return ubuntu


def test_secure_boot_gets_canonicals_modules_with_no_key_and_the_kernel_is_held_with_them(secure):
    installed = secure.install()
    assert {f"linux-modules-nvidia-580-server-open-{end}" for end in (KERNEL, "generic")} <= installed.keys()
    assert "nvidia-utils-580-server" in installed and "nvidia-headless-580-server-open" not in installed
    secure.load("580.95.05")
    assert "linux-image-generic" in secure.plan()["hold"] and "gets no updates" in secure.plan()["notes"][0]
    assert secure.plan()["steps"] == secure.plan(hold=False)["hold"] == []

    secure.system.step(hold=secure.plan()["hold"])
    changed = secure.install(filters.driver_replacement, branch=595)
    assert f"linux-modules-nvidia-595-server-open-{KERNEL}" in changed
    assert [name for name in changed if "580" in name] == []


def test_a_run_that_ended_after_the_signed_modules_is_finished(secure):
    secure.system.step(install=secure.plan()["steps"][0]["first"])
    secure.host["driver"].update(module="nvidia.ko", installed="580.95.05")
    assert "nvidia-utils-580-server" in secure.install()


def test_signed_modules_of_an_old_kernel_are_refused_with_the_fix_before_any_change(secure):
    secure.host["kernel"] = OLD_KERNEL
    with pytest.raises(PackageError, match="Upgrade the kernel and reboot"):
        secure.install()
    assert list(secure.system.installed()) == ["linux-image-generic"]


def test_an_ended_branch_that_was_asked_for_does_not_bring_its_successor(ubuntu):
    with pytest.raises(PackageError, match="driver 535 only pull in driver 580"):
        ubuntu.install(branch=535, modules="open")
    assert ubuntu.system.installed() == {}


def test_nvidias_pin_gives_every_package_from_nvidia_where_ubuntus_are_newer(ubuntu):
    ubuntu.system.write("etc/apt/preferences.d/gpuslice-cuda", CUDA_PIN.render())
    assert ubuntu.install(source="nvidia") == {one["name"]: one["version"] for one in NVIDIA}


def test_a_bundle_obeys_that_pin_too(ubuntu, tmp_path):
    sources = [Repository(folder.name, folder.as_uri(), (str(folder / "key.asc"),), "/") for folder in ubuntu.folders]
    (tmp_path / "builder").mkdir()
    apt = Apt(
        tmp_path / "builder", platform.machine(), sources, Downloader(tmp_path / "cache", print), CUDA_PIN.render()
    )
    version = apt.offers(["nvidia-dkms-580-open"])["nvidia-dkms-580-open"][0]
    assert {one.version for one in apt.closure({"nvidia-dkms-580-open": version}, None)} == {"580.95.05-0ubuntu1"}
