"""daemon.json and config.toml as people save them, and as `state: absent` gives them back."""

import json
import random
import tomllib

import pytest
import tomlkit
from ansible_collections.gpuslice.cluster.plugins.module_utils._engines import docker_apply
from ansible_collections.gpuslice.cluster.plugins.module_utils._engines import registry as engine_registry
from ansible_collections.gpuslice.cluster.plugins.module_utils._engines.service import EngineError
from ansible_collections.gpuslice.cluster.plugins.plugin_utils._engines import containerd_config

from tests.engines.engines import PLAIN, SHIM, TLS, Files, run_containerd, tree

CRI = "io.containerd.grpc.v1.cri"
SETTINGS = {"default-runtime": "nvidia", "runtimes": {"nvidia": {"path": "/bin/sh"}}}
CLEAN = {
    "daemon.json": '{\n  "mtu": 1400,\n  "runtimes": {\n    "nvidia": {"path": "old", "args": []}\n  }\n}\n',
    "config.toml": f'version = 2  # mine\n[plugins."{CRI}".containerd.runtimes.runc.options]\n  SystemdCgroup = true\n',
}
SAVED = {
    "a byte order mark": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "odd indentation": lambda text: text.replace("\n  ", "\n\t   ").replace("\n", " \n"),
    "no last line end": str.rstrip,
}
each_file = pytest.mark.parametrize("name", CLEAN)


@pytest.fixture(autouse=True)
def certs_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(containerd_config, "CERTS_FOLDER", f"{tmp_path}/certs.d")
    monkeypatch.setattr(containerd_config, "SYSTEM_CA", f"{tmp_path}/ca.pem")


def present(path, registry=PLAIN, settings=SETTINGS, module=None):
    if path.suffix == ".toml":
        return run_containerd(module or Files(), only_file=str(path), registry=registry, **SHIM)
    options = {"gpus": False, "restart": "safe", "registry": engine_registry.read(registry)}
    return docker_apply.ensure(module or Files(), settings, str(path), **options)


def absent(path, module=None):
    if path.suffix == ".toml":
        return run_containerd(module or Files(), only_file=str(path), state="absent")
    return docker_apply.take_back(module or Files(), str(path))


def load(path):
    return (tomllib if path.suffix == ".toml" else json).loads(path.read_bytes().decode())


def leaves(data, keys=()):
    if isinstance(data, dict):
        return {leaf for key, value in data.items() for leaf in leaves(value, (*keys, key))}
    return {(*keys, repr(item)) for item in (data if isinstance(data, list) else [data])}


@each_file
@pytest.mark.parametrize("saved", SAVED)
def test_an_oddly_saved_file_behind_a_link_gives_the_clean_result_and_comes_back_to_the_byte(tmp_path, name, saved):
    clean, odd = tmp_path / f"clean-{name}", tmp_path / name
    clean.write_text(CLEAN[name])
    present(clean, None)
    (tmp_path / "real").write_bytes(SAVED[saved](CLEAN[name]).encode())
    (tmp_path / "real").chmod(0o640)
    odd.symlink_to("real")
    before = tree(tmp_path)
    present(odd, None)
    assert (load(odd), odd.is_symlink(), odd.stat().st_mode & 0o777) == (load(clean), True, 0o640)
    assert [absent(odd)["changed"] for _ in range(2)] == [True, False]
    if (name, saved) == ("config.toml", "a byte order mark"):  # with which containerd would not start again
        odd.write_text("\ufeff" + odd.read_text())
    assert tree(tmp_path) == before


@each_file
@pytest.mark.parametrize("text", [None, "", " \n"])
def test_a_missing_or_empty_file_is_so_again_after_absent(tmp_path, name, text):
    if text is not None:
        (tmp_path / name).write_text(text)
    before = tree(tmp_path)
    for registry in PLAIN, TLS:
        present(tmp_path / name, registry)
    assert "nvidia" in str(load(tmp_path / name))
    absent(tmp_path / name)
    assert tree(tmp_path) == before


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("daemon.json", b'{\n"live-restore": "yes"}', 'line 2.*"live-restore" is true or false'),
        ("daemon.json", b'{\n\n"log-opts": {"max-file": 3}}', 'line 3.*"max-file" is text in quotes'),
        ("daemon.json", b'{"insecure-registries": "r:5000"}', "line 1.*is a list"),
        ("daemon.json", b'{"insecure-registries": [null]}', "line 1.*a list of texts"),
        ("daemon.json", b'{\n// mine\n"mtu": 1}', "line 2"),
        ("daemon.json", b'{"mtu": 1,\n"mtu": 2}', "line 2.*twice"),
        ("daemon.json", "{}".encode("utf-16"), "line 1.*UTF-8"),
        ("daemon.json", b'{"a":' * 5000 + b"1" + b"}" * 5000, "more than 32 levels deep"),
        ("daemon.json", b'{"a":' + b"[" * 40 + b"]" * 40 + b"}", "more than 32 levels deep"),
        ("config.toml", b"a = " + b"[" * 5000 + b"]" * 5000, "(levels|nest)"),
        ("config.toml", b'# mine\nversion = "2"', "line 2.*without quotes"),
        ("config.toml", b"version = 2.0", "line 1.*only 1 to 4"),
        ("config.toml", b"version = 2\nroot = null", "line 2"),
        ("config.toml", b"[a]\nb = 1\nb = 2\n", "line 3"),
        ("config.toml", b"[a]\n[b]\n[a]\n", "line 3"),
        ("config.toml", CLEAN["config.toml"].replace("true", '"yes"').encode(), "line 3: SystemdCgroup.*true or false"),
        ("config.toml", b"version = 2\n# caf\xe9", "line 2.*UTF-8"),
        ("config.toml", b'version = 2\nimports = "conf.d/*"', "line 2: imports should be a list"),
        ("config.toml", b'version = 2\nimports = ["gone.toml"]', "gone.toml, which does not exist"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_wrong_file_is_named_with_line_and_cause_and_never_overwritten(tmp_path, name, text, message):
    (tmp_path / name).write_bytes(text)
    before = tree(tmp_path)
    for change in present, absent:
        with pytest.raises(EngineError, match=f"{name}.*{message}"):
            change(tmp_path / name)
    assert tree(tmp_path) == before


@each_file
def test_check_mode_shows_both_directions_and_writes_nothing(tmp_path, name):
    checking, path = Files(), tmp_path / name
    checking.check_mode = True
    path.write_text(CLEAN[name])
    for change, side in (
        (lambda **module: present(path, None, **module), "after"),
        (lambda **module: absent(path, **module), "before"),
    ):
        before = tree(tmp_path)
        assert "/bin/sh" in change(module=checking)["diff"][side]
        assert tree(tmp_path) == before
        change()


def test_absent_keeps_later_edits_to_daemon_json_also_to_our_own_keys(tmp_path):
    path = tmp_path / "daemon.json"
    path.write_text(CLEAN[path.name])
    present(path)
    later = {"debug": True, "default-runtime": "crun", "insecure-registries": ["r:5000", "theirs"]}
    path.write_text(json.dumps({**load(path), **later}))
    absent(path)
    assert load(path) == {**json.loads(CLEAN[path.name]), **later, "insecure-registries": ["theirs"]}


def test_absent_keeps_later_edits_to_config_toml_and_what_they_depend_on(tmp_path):
    path = tmp_path / "config.toml"
    present(path)
    path.write_text(
        f'{path.read_text()}\n# For kata.\n[plugins."{CRI}".containerd.runtimes.kata]\nruntime_type = "k"\n'
    )
    absent(path)
    data = load(path)
    assert (data["version"], sorted(data["plugins"][CRI]["containerd"]["runtimes"])) == (2, ["kata", "runc"])
    assert "# For kata." in path.read_text() and "nvidia" not in path.read_text()


def test_absent_leaves_a_later_comment_above_its_own_table(tmp_path):
    path, former, theirs = tmp_path / "config.toml", CLEAN["config.toml"], "\n# Ours.\n[timeouts]\nload = 6\n"
    path.write_text(former)
    present(path)
    path.write_text(path.read_text() + theirs)
    absent(path)
    assert path.read_text().endswith(theirs.lstrip())
    assert load(path) == tomllib.loads(former + theirs)


@each_file
def test_absent_takes_the_shim_out_of_a_file_whose_record_is_lost(tmp_path, name):
    path = tmp_path / name
    present(path, None)
    path.write_text(path.read_text().replace("/bin/sh", "/usr/bin/gpuslice-runtime"))
    (tmp_path / f"{name}.gpuslice-record").unlink()
    absent(path)
    values = {leaf[-2]: leaf[-1] for leaf in leaves(load(path))}
    assert "gpuslice" not in path.read_text()
    assert "'nvidia'" not in (values.get("default-runtime"), values.get("default_runtime_name"))


@pytest.mark.parametrize(("record", "cause"), [('{"version": 2}', "version 2"), ("{", "damaged"), ("[1]", "damaged")])
def test_a_record_that_is_not_understood_stops_the_change(tmp_path, record, cause):
    (tmp_path / "daemon.json.gpuslice-record").write_text(record)
    with pytest.raises(EngineError, match=f"gpuslice-record.*{cause}"):
        present(tmp_path / "daemon.json")


def random_table(dice, depth=0):
    values = [lambda: dice.randrange(9), lambda: dice.random() < 0.5, lambda: f'é"#{dice.random()}', lambda: ["a", "b"]]
    values += [lambda: random_table(dice, depth + 1)] * (2 - depth)
    return {f"k{dice.randrange(50)}": dice.choice(values)() for _ in range(dice.randrange(1, 4))}


def random_daemon_json(dice):
    known = {
        "runtimes": dice.choice([None, {}, {"crun": random_table(dice)}, {"nvidia": random_table(dice)}]),
        "insecure-registries": dice.choice([None, [], ["a", "b"]]),
    }
    data = {**random_table(dice), **dict(dice.sample(sorted(known.items()), dice.randrange(3)))}
    return json.dumps(data, indent=dice.choice([None, 1, "\t"]))


def random_config_toml(dice):
    """Its tables come in any order, so that a table's parts lie apart."""
    version = dice.choice([1, 2, 3])
    runtime, images = {1: ["cri"] * 2, 2: [CRI] * 2}.get(
        version, [f"io.containerd.cri.v1.{it}" for it in ("runtime", "images")]
    )
    engine = f'plugins."{runtime}".containerd'
    headers = ["debug", "plugins.other", f'plugins."{runtime}"', engine, f'plugins."{images}".registry']
    headers += [f"{engine}.runtimes.{name}{part}" for name in ("runc", "nvidia", "crun") for part in ("", ".options")]
    headers += [f'plugins."{images}".registry.mirrors."docker.io"']
    text = f"version = {version}\n" * (version > 1)
    for number, header in enumerate(dice.sample(headers, dice.randrange(1, 7))):
        text += f"# above {number}\n[{header}]  # beside {number}\n{tomlkit.dumps(random_table(dice, 2))}"
    return text


@pytest.mark.parametrize(("name", "make"), [("daemon.json", random_daemon_json), ("config.toml", random_config_toml)])
@pytest.mark.parametrize("seeds", [range(12), pytest.param(range(12, 80), marks=pytest.mark.slow)], ids=str)
def test_a_merge_is_idempotent_loses_nothing_and_is_undone_around_a_later_edit(tmp_path, name, make, seeds):
    path = tmp_path / name
    for seed in seeds:
        dice = random.Random(seed)
        text = make(dice)
        path.write_text(text)
        found = leaves(load(path))
        for registry in dice.choices([PLAIN, TLS, {**PLAIN, "address": "new"}], k=2):
            present(path, registry)
            assert not present(path, registry)["changed"], seed
            assert {leaf for leaf in found if leaf[-1] != "None"} <= leaves(load(path)), seed
        later = (
            path.read_text() + "\n[later]\nkey = 1\n"
            if name == "config.toml"
            else json.dumps({**load(path), "later": {"key": 1}})
        )
        path.write_text(later)
        absent(path)
        # runc and a runtime's type stay where a remaining runtime needs them.
        left = {leaf for leaf in leaves(load(path)) - found if "runc" not in leaf and "runtime_type" not in leaf}
        assert (left, found - leaves(load(path))) == ({("later", "key", "1")}, set()), seed
        assert all(line[line.index("#") :] in path.read_text() for line in text.splitlines() if "# " in line), seed
