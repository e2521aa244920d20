"""The templates of the role package_source. Preflight and the bundle's builder need their text too."""

import jinja2

from .. import ROOT

_FOLDER = jinja2.Environment(
    loader=jinja2.FileSystemLoader(ROOT / "roles/package_source/templates"),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)
# Compiled in Ansible's main process, which imports this module, and so in no worker.
APT, DNF, CUDA_PIN = map(_FOLDER.get_template, ("apt.sources.j2", "dnf.repo.j2", "cuda-pin.j2"))
