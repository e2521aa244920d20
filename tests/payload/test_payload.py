import os
import platform
import re
import subprocess
import sys
import tarfile

import pytest
from ansible_collections.gpuslice.cluster.plugins.filter.files import all_installed
from ansible_collections.gpuslice.cluster.plugins.module_utils._host import state as state_system
from ansible_collections.gpuslice.cluster.plugins.module_utils._host.machine import Machine
from ansible_collections.gpuslice.cluster.plugins.plugin_utils._payload import payload
from elftools.elf.elffile import ELFFile

from gpuslice import __version__, native

MACHINES = {"x86_64": "EM_X86_64", "aarch64": "EM_AARCH64", "ppc64le": "EM_PPC64"}


def unpack(archive, folder):
    with tarfile.open(archive) as tar:
        tar.extractall(folder)


@pytest.mark.parametrize("arch", native.ARCHITECTURES)
@pytest.mark.parametrize("name", [name for name, program in native.PROGRAMS.items() if not program.musl])
def test_each_program_builds_for_each_architecture_and_needs_only_glibc_2_17(name, arch):
    with native.build(name, arch).open("rb") as file:
        elf = ELFFile(file)
        assert elf["e_machine"] == MACHINES[arch]
        needed = [aux.name for _, auxes in elf.get_section_by_name(".gnu.version_r").iter_versions() for aux in auxes]
        symbols = [symbol.name for symbol in elf.get_section_by_name(".dynsym").iter_symbols()]
    assert max(tuple(map(int, re.findall(r"\d+", version))) for version in needed) <= (2, 17)
    assert [symbol for symbol in symbols if "ieee128" in symbol] == []


# The first build for a processor compiles musl.
@pytest.mark.parametrize("arch", ["x86_64", *(pytest.param(a, marks=pytest.mark.slow) for a in ("aarch64", "ppc64le"))])
def test_the_front_needs_no_loader_and_no_library(arch):
    with native.build("gpuslice-runtime", arch).open("rb") as file:
        elf = ELFFile(file)
        assert (elf["e_machine"], elf["e_type"]) == (MACHINES[arch], "ET_DYN")
        assert list(elf.iter_segments("PT_INTERP")) == []
        assert list(elf.get_section_by_name(".dynamic").iter_tags("DT_NEEDED")) == []


def test_an_unknown_architecture_is_refused_with_the_known_ones():
    with pytest.raises(native.BuildError, match=r"riscv64.*x86_64, aarch64, ppc64le"):
        payload.release("riscv64", sys.executable)


@pytest.mark.parametrize("drift", ["stray", "edited", "missing"])
def test_a_release_with_an_edited_or_missing_module_is_not_installed(tmp_path, drift):
    release, host = payload.release(platform.machine(), os.path.realpath(sys.executable)), Machine(tmp_path)
    unpack(release.archive, tmp_path)
    host.path("/opt/gpuslice").mkdir(parents=True)
    host.path(state_system.RELEASE).symlink_to(tmp_path / release.name)
    module = tmp_path / release.name / "python/gpuslice" / ("stray.py" if drift == "stray" else "client.py")
    module.unlink() if drift == "missing" else module.write_text("pass")
    assert all_installed(release.checksums, state_system.RELEASE, state_system.files(host)) == (drift == "stray")


def test_a_release_runs_through_a_link_and_finds_its_own_library(tmp_path):
    release = payload.release(platform.machine(), os.path.realpath(sys.executable))
    unpack(release.archive, tmp_path)
    (tmp_path / "link").symlink_to(tmp_path / release.name / "bin/gpuslice")
    assert __version__ in subprocess.check_output([tmp_path / "link", "--version"], text=True)
    find = "import pynvml; from gpuslice import native; print(native.artifact('libgpuslice.so'))"
    found = subprocess.check_output([sys.executable, "-S", "-c", find], cwd=tmp_path / release.name / "python")
    assert found.decode().strip() == str(tmp_path / release.name / "lib/libgpuslice.so")


def test_names_follow_the_content():
    machine = platform.machine()
    assert (
        payload.release(machine, "/a").name
        == payload.release(machine, "/a").name
        != payload.release(machine, "/b").name
    )
    assert payload.image_tag("a") == payload.image_tag("a") != payload.image_tag("b")


def test_the_layer_is_pure_python_and_holds_all_that_the_cluster_parts_import(tmp_path):
    unpack(payload.image_layer("base"), tmp_path)
    folder = tmp_path / payload.IMAGE_FOLDER
    assert list(folder.rglob("*.so")) == []
    modules = [f"gpuslice.kube.{path.stem}" for path in (folder / "gpuslice/kube").glob("[a-z]*.py")]
    subprocess.run([sys.executable, "-S", "-c", f"import {', '.join(modules)}"], cwd=folder, check=True)


def test_a_missing_package_is_named_with_its_fix(monkeypatch):
    monkeypatch.setattr(payload, "IMAGE_PACKAGES", ("absent-package",))
    with pytest.raises(native.BuildError, match=r"lacks the Python package absent-package\. Run: .* pip install -r"):
        payload.image_tag("base")


def test_a_release_has_nothing_that_tells_of_the_controllers_python():
    with tarfile.open(payload.release("x86_64", "/usr/bin/python3").archive) as archive:
        files = {each.name: archive.extractfile(each).read() for each in archive if each.isfile()}
    assert any(name.endswith("/tomli/_parser.py") for name in files)
    assert [name for name, data in files.items() if re.search(rb"cp3\d+-|__mypyc", data)] == []
