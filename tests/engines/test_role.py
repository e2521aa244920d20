"""The role's variables and templates, on a snapshot."""

import json

from tests.engines.test_modules import play
from tests.engines.test_other_tools import ROLES


def test_the_role_plans_each_engine_and_the_guard_with_the_files_that_the_engines_read(tmp_path, ready):
    common = {"settled": None, "guarded": False, "live": None}
    docker = {**common, "path": "/etc/100% $odd/daemon.json", "in_file": {"runtimes": {}}, "flagged": []}
    containerd = {
        **common,
        "path": "/etc/c.toml",
        "cri_in_use": True,
        "changed_since_start": False,
        "imports_known": True,
    }
    engines = {"docker": docker, "containerd": containerd, "rancher": None, "trust": None, "unlisted_cards": {}}
    for folder in "files", "templates":
        (tmp_path / folder).symlink_to(ROLES / "container_runtime" / folder)
    saved = tmp_path / "plan.json"
    tasks = [
        {"group_by": {"key": "gpu"}},
        {"import_role": {"name": "gpuslice.cluster.container_runtime"}, "when": False},
        {"copy": {"content": "{{ _container_runtime_plan | to_json }}", "dest": str(saved)}},
    ]
    play(tmp_path, tasks, "--extra-vars", json.dumps({"gpuslice_host": {**ready, "engines": engines}}))
    plan = json.loads(saved.read_text())
    assert plan["docker"] and plan["containerd"] and plan["binary"] == "/usr/bin/gpuslice-runtime"
    _, for_docker, for_containerd = (file["content"] for file in plan["guard_to_write"])
    assert 'ExecReload=-/bin/sh /etc/gpuslice/engine-guard.sh "/etc/100%% $$odd/daemon.json" /usr/bin/' in for_docker
    assert '"/etc/c.toml"' in for_containerd and "ExecReload" not in for_containerd
