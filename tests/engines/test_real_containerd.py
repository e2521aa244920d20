"""Files as users have them, edited, and then given to Debian's containerd 1.6, 1.7 and 2."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from ansible_collections.gpuslice.cluster.plugins.module_utils._engines import containerd_apply
from ansible_collections.gpuslice.cluster.plugins.module_utils._engines.service import EngineError

from gpuslice import native
from lab import debian, images
from lab.cache import cached
from tests.engines.engines import Files, run_containerd, tree

pytestmark = [pytest.mark.slow, pytest.mark.skipif(os.geteuid() != 0, reason="containerd needs root")]

CRI, RUNTIME = 'plugins."io.containerd.grpc.v1.cri"', 'plugins."io.containerd.cri.v1.runtime"'
NVIDIAS = "/usr/bin/nvidia-container-runtime"


def runtime(name, options="", plugin=CRI, kind="runc.v2", keys=""):
    table = f"{plugin}.containerd.runtimes.{name}"
    return f'[{table}]\nruntime_type = "io.containerd.{kind}"\n{keys}\n[{table}.options]\n{options}\n'


V2, SYSTEMD = "version = 2\n", "SystemdCgroup = true"
OLD_SHIM = "runtime.v1.linux"
# Each has its text, whether pods use systemd's cgroup driver, and the key for which a major release is refused.
FILES = {
    "empty": ("", False, {}),
    "containerd config default": (None, False, {}),
    "version 1": (runtime("runc", SYSTEMD, "plugins.cri"), None, {}),
    "sockets elsewhere, behind a script": (
        V2 + 'grpc.address = "/run/z.sock"\ndebug.address = "/run/a.sock"\n',
        False,
        {},
    ),
    "kubeadm's guide": (V2 + runtime("runc", SYSTEMD), True, {}),
    "kubespray's spelling": (
        V2
        + runtime("runc", 'binaryName = "runc"\nsystemdCgroup = true', keys='runtime_engine = ""\nruntime_root = ""')
        + runtime("nvidia", f'binaryName = "{NVIDIAS}"\nsystemdCgroup = true'),
        True,
        {},
    ),
    "two spellings": (V2 + runtime("nvidia", f'binaryname = "{NVIDIAS}"\nBinaryName = "{NVIDIAS}"'), False, {}),
    "the first runc shim": (V2 + runtime("runc", SYSTEMD, kind="runc.v1"), True, {}),
    "NVIDIA's drop-in": (V2 + 'imports = ["FOLDER/conf.d/*.toml"]\n' + runtime("runc", SYSTEMD), True, {}),
    "version 3": ("version = 3\n" + runtime("runc", SYSTEMD, RUNTIME), True, {1: "version"}),
    "systemd_cgroup": (
        f"{V2}[{CRI}]\nsystemd_cgroup = true\n" + runtime("runc", kind=OLD_SHIM),
        False,
        {1: "systemd_cgroup"},
    ),
    "default_runtime": (
        f'{V2}[{CRI}.containerd.default_runtime]\nruntime_type = "io.containerd.runc.v2"\n',
        False,
        {1: "default_runtime"},
    ),
    "runtime_engine": (
        V2 + runtime("nvidia", kind=OLD_SHIM, keys=f'runtime_engine = "{NVIDIAS}"'),
        False,
        {1: "runtime_engine"},
    ),
}
DROP_IN = V2 + runtime("runc", SYSTEMD) + runtime("nvidia", f'BinaryName = "{NVIDIAS}"\n{SYSTEMD}')


@pytest.fixture(scope="module", params=["bookworm", "trixie", "sid"])
def programs(request):
    def build(target):
        (target / "apt").mkdir()
        sources = dict.fromkeys(("bookworm main", f"{request.param} main"))
        apt = debian.private_apt(target / "apt", list(sources))
        apt("download", f"containerd/{request.param}", "runc/bookworm", "catatonit/bookworm", cwd=target)
        debian.unpack(target, ("containerd", "runc", "catatonit"), target)
        (target / "pause.tar").write_bytes(images.pause(target / "usr/bin/catatonit"))
        subprocess.run(["rm", "-r", target / "apt", *target.glob("*.deb")], check=True)

    return cached(f"containerd-{request.param}", f"downloading containerd from {request.param}", (), build)


@pytest.mark.parametrize("name", FILES)
def test_a_sandbox_starts_through_the_shim_or_the_file_is_untouched_and_the_key_is_named(
    tmp_path, monkeypatch, programs, name
):
    def containerd(*arguments):
        return subprocess.check_output([programs / "usr/bin/containerd", *arguments], text=True)

    release = [int(part) for part in re.search(r"\sv?(\d+)\.(\d+)", containerd("--version")).groups()]
    monkeypatch.setattr(containerd_apply, "_release", lambda *_: release)
    (text, systemd, refusals), path = FILES[name], tmp_path / "config.toml"
    path.write_text(containerd("config", "default") if text is None else text.replace("FOLDER", str(tmp_path)))
    (tmp_path / "conf.d").mkdir()
    (tmp_path / "conf.d/99-nvidia.toml").write_text(DROP_IN)
    shim, before = str(native.build("gpuslice-runtime", os.uname().machine)), tree(tmp_path)

    if release[0] in refusals:
        with pytest.raises(EngineError, match=rf"line \d+: {refusals[release[0]]} "):
            run_containerd(Files(), only_file=str(path), binary=shim)
        assert tree(tmp_path) == before
        return
    run_containerd(Files(), only_file=str(path), binary=shim)
    apart = ["unshare", "--mount", "--net", "--pid", "--fork", "--kill-child", "--mount-proc", sys.executable]
    run = subprocess.run(
        [*apart, Path(__file__).with_name("real_containerd.py"), programs, path, shim, "", "nvidia"],
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr[-3000:]
    systemd = release[0] < 2 if systemd is None else systemd  # containerd 2 drops a version 1 file's tables
    wanted = {"unmet": [], "sandboxes": [{"shim": True, "systemd": systemd}] * 2}
    assert json.loads(run.stdout) == wanted, run.stderr[-3000:]
