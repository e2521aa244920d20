import tomllib
from types import SimpleNamespace

import pytest
from ansible_collections.gpuslice.cluster.plugins.module_utils._engines import containerd_apply
from ansible_collections.gpuslice.cluster.plugins.module_utils._engines.service import EngineError
from ansible_collections.gpuslice.cluster.plugins.plugin_utils._engines.containerd_config import answer, read

from tests.engines.engines import Files

WANTED = {"binary": "/bin/shim", "registry": {"address": "reg:5000", "scheme": "http"}, "state": "present"}
CRI = "io.containerd.grpc.v1.cri"
LAYOUTS = {
    "headers": """
[plugins."CRI"]
  sandbox_image = "pause"  # keep me
  [plugins."CRI".containerd.runtimes.runc]
    runtime_type = "io.containerd.runc.v2"
    [plugins."CRI".containerd.runtimes.runc.options]
      SystemdCgroup = true
""",
    "scattered": """
[plugins."CRI".containerd.runtimes.runc.options]
SystemdCgroup = true  # keep me
[debug]
level = "info"
[plugins."CRI".cni]
bin_dir = "/opt/cni"
[plugins.other]
x = 1
[plugins."CRI".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
""",
    "inline": """
[plugins."CRI".containerd]  # keep me
runtimes = { runc = { runtime_type = "io.containerd.runc.v2", options = { SystemdCgroup = true } } }
""",
    "dotted": """
[plugins."CRI".containerd.runtimes.runc]  # keep me
runtime_type = "io.containerd.runc.v2"
options.SystemdCgroup = true
""",
}


def edit(text, systemd_cgroup=False):
    files = [{"path": "config.toml", "text": text, "journal": [], "loaded": True}]
    result = answer({"files": files, "release": [0, 0], "systemd_cgroup": systemd_cgroup}, WANTED)
    return SimpleNamespace(text=result["files"][0]["after"], certs_folder=result["certs_folder"])


def edited(text, systemd_cgroup=False):
    return edit(text, systemd_cgroup).text


def version_2(body):
    return "version = 2\n" + body.replace("CRI", CRI)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("head", "runtime", "images"),
    [
        ("", "cri", "cri"),
        ("version = 2", CRI, CRI),
        ("version = 3", "io.containerd.cri.v1.runtime", "io.containerd.cri.v1.images"),
        ("version = 4", "io.containerd.cri.v1.runtime", "io.containerd.cri.v1.images"),
    ],
)
def test_the_runtime_inherits_from_runc_and_comments_stay(layout, head, runtime, images):
    text = edited(head + LAYOUTS[layout].replace("CRI", runtime))
    plugins = tomllib.loads(text)["plugins"]
    assert plugins[runtime]["containerd"]["default_runtime_name"] == "gpuslice"
    assert plugins[runtime]["containerd"]["runtimes"]["nvidia"] == {
        "runtime_type": "io.containerd.runc.v2",
        "options": {"SystemdCgroup": True, "BinaryName": "/bin/shim"},
    }
    assert (
        plugins[runtime]["containerd"]["runtimes"]["gpuslice"] == plugins[runtime]["containerd"]["runtimes"]["nvidia"]
    )
    assert plugins[images]["registry"] == {"config_path": "/etc/containerd/certs.d"}
    assert "# keep me" in text
    assert edited(text) == text


@pytest.mark.parametrize("text", ["", "\ufeff", "# nothing\r\n"])
def test_an_empty_file_gets_both_runtimes_with_the_kubelets_cgroup_driver(text):
    config = tomllib.loads(edited(text, systemd_cgroup=True))
    runtimes = config["plugins"][CRI]["containerd"]["runtimes"]
    assert config["version"] == 2
    assert [runtimes[name]["options"]["SystemdCgroup"] for name in ("runc", "nvidia")] == [True, True]


def test_no_handler_leads_past_the_shim_to_nvidias_runtime():
    text = version_2("""
[plugins."CRI".containerd.runtimes.nvidia-cdi.options]
BinaryName = "/usr/bin/nvidia-container-runtime.cdi"
[plugins."CRI".containerd.runtimes.crun.options]
BinaryName = "/usr/bin/crun"
""")
    runtimes = tomllib.loads(edited(text))["plugins"][CRI]["containerd"]["runtimes"]
    assert [runtimes[name]["options"]["BinaryName"] for name in ("nvidia-cdi", "crun")] == [
        "/bin/shim",
        "/usr/bin/crun",
    ]


def test_a_file_with_mirrors_gets_a_mirror_since_config_path_would_stop_cri():
    result = edit(version_2('[plugins."CRI".registry.mirrors."docker.io"]\nendpoint = ["https://m"]\n'))
    assert result.certs_folder is None
    assert tomllib.loads(result.text)["plugins"][CRI]["registry"] == {
        "mirrors": {"docker.io": {"endpoint": ["https://m"]}, "reg:5000": {"endpoint": ["http://reg:5000"]}}
    }


@pytest.mark.parametrize(
    ("text", "cause"), [("version = 2\n[oops\n", "line 2"), ("version = 9", "only 1 to 4"), ("plugins = 1", "a table")]
)
def test_a_file_that_is_not_understood_is_refused(text, cause):
    with pytest.raises(EngineError, match=f"config.toml.*{cause}"):
        edited(text)


@pytest.mark.parametrize("default", ["nvidia", "crun"])
@pytest.mark.parametrize("runc", ["", '[plugins."CRI".containerd.runtimes.runc.options]\nSystemdCgroup = false\n'])
def test_pods_keep_the_cgroup_driver_of_a_default_runtime_that_is_not_runc(default, runc):
    text = edited(
        version_2(f"""
[plugins."CRI".containerd]
default_runtime_name = "{default}"
[plugins."CRI".containerd.runtimes.{default}.options]
SystemdCgroup = true
{runc}""")
    )
    assert tomllib.loads(text)["plugins"][CRI]["containerd"]["runtimes"]["nvidia"]["options"]["SystemdCgroup"] is True
    assert edited(text) == text


def test_a_cgroup_driver_that_comes_from_an_import_is_kept():
    text = version_2('[plugins."CRI".containerd.runtimes.runc]\nruntime_type = "io.containerd.runc.v2"\n')
    config = tomllib.loads(edited(text, systemd_cgroup=True))
    assert config["plugins"][CRI]["containerd"]["runtimes"]["nvidia"]["options"]["SystemdCgroup"] is True


@pytest.mark.parametrize(("folders", "local"), [("/a:/b", True), ("/a", False)])
def test_containerd_2_is_made_to_read_a_list_of_folders(folders, local):
    images = "io.containerd.cri.v1.images"
    text = f"""version = 3
[plugins.'{images}']
  use_local_image_pull = false
  [plugins.'{images}'.registry]
    config_path = '{folders}'
"""
    result = edit(text)
    assert result.certs_folder == "/a"
    assert tomllib.loads(result.text)["plugins"][images] == {
        "use_local_image_pull": local,
        "registry": {"config_path": folders},
    }


RUNTIME_3 = "io.containerd.cri.v1.runtime"
NVIDIAS = '[plugins."CRI".containerd.runtimes.nvidia.options]\nBinaryName = "/usr/bin/nvidia-container-runtime"\n'


def with_imports(release, *texts):
    """What each file holds afterwards."""
    files = [{"path": f"{n}.toml", "text": text, "journal": [], "loaded": True} for n, text in enumerate(texts)]
    result = answer({"files": files, "release": release, "systemd_cgroup": False}, WANTED)
    return [file["after"] for file in result["files"]]


@pytest.mark.parametrize(("release", "inherits"), [([1, 7], False), ([2, 1], True), ([2, 3], True)])
def test_the_last_import_with_cris_table_is_edited_since_it_wins(release, inherits):
    texts = [version_2(body) for body in (LAYOUTS["headers"], NVIDIAS, "[debug]\nlevel = 'info'\n")]
    root, drop_in, other = with_imports(release, *texts)
    engine = tomllib.loads(drop_in)["plugins"][CRI]["containerd"]
    assert [root, other] == texts[::2]
    assert engine["default_runtime_name"] == "gpuslice"
    assert engine["runtimes"]["nvidia"]["options"] == {"BinaryName": "/bin/shim", "SystemdCgroup": inherits}
    assert with_imports(release, root, drop_in, other) == [root, drop_in, other]


def test_an_import_newer_than_the_root_file_is_refused_where_containerd_would_refuse_it():
    texts = "version = 2\n", "\nversion = 3\n" + NVIDIAS.replace("CRI", RUNTIME_3)
    with pytest.raises(EngineError, match=r"1.toml, line 2: version is newer than that of 0.toml"):
        with_imports([2, 3], *texts)
    assert "/bin/shim" in with_imports([2, 2], *texts)[1]


@pytest.mark.parametrize("release", [[1, 7], [2, 1]])
def test_an_option_has_one_spelling_afterwards(release):
    text = with_imports(release, version_2(NVIDIAS.replace("Binary", "binary") + "systemdCgroup = false\n"))[0]
    options = tomllib.loads(text)["plugins"][CRI]["containerd"]["runtimes"]["nvidia"]["options"]
    assert options == {"BinaryName": "/bin/shim", "SystemdCgroup": False}


@pytest.mark.parametrize(
    ("text", "key"),
    [
        (version_2('[plugins."CRI"]\nsystemd_cgroup = true'), "systemd_cgroup"),
        (version_2('[plugins."CRI".containerd.default_runtime]\nruntime_type = "x"'), "default_runtime"),
        (version_2('[plugins."CRI".containerd.runtimes.nvidia]\nruntime_engine = "x"'), "runtime_engine"),
        ("version = 3", "version"),
    ],
)
def test_a_key_with_which_containerd_1_would_not_use_our_runtime_is_refused_by_name(text, key):
    with pytest.raises(EngineError, match=rf"0.toml, line \d: {key} "):
        with_imports([1, 7], text)


def test_containerd_2_1_gets_the_new_tables_in_a_file_with_no_version_whose_old_ones_it_drops():
    assert RUNTIME_3 in tomllib.loads(with_imports([2, 1], "disabled_plugins = []\n")[0])["plugins"]


def test_imports_are_found_in_containerds_order(tmp_path):
    (tmp_path / "d").mkdir()
    texts = {
        "c.toml": "imports = [\n 'd/*.toml', # 'no' ]\n \"c.toml\"]\n[a]\nimports = ['no']",
        "d/b.toml": "",
        "e": "",
    }
    for name, text in {**texts, "d/a.toml": r'imports = ["""../\u0065"""]'}.items():
        (tmp_path / name).write_text(text)
    options = {"only_file": f"{tmp_path}/c.toml", "state": "present"}
    found = read(lambda imports: containerd_apply.read(Files(), {**options, "imports": imports}))
    in_order = ("c.toml", "d/a.toml", "d/b.toml", "e")
    assert [file["path"] for file in found["files"]] == [f"{tmp_path}/{name}" for name in in_order]
