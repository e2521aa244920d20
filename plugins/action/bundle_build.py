"""Build a bundle on the controller."""

from __future__ import annotations

from pathlib import Path

from ansible import constants

from ..module_utils._bundle import archive as bundle_archive
from ..module_utils._bundle.manifest import BundleError
from ..plugin_utils._bundle.builder import build, request, site_variables
from ..plugin_utils._bundle.builder.programs import BuildError, public
from ..plugin_utils._common.action import OnController, Options, Result, failed

_REQUEST = ("surveys", "targets", "kubernetes_version", "controller")


class ActionModule(OnController):
    def perform(self, options: Result) -> Result:
        try:
            return self._build(options)
        except (BuildError, BundleError) as error:
            return failed(public(str(error)))
        except OSError as error:
            return failed(f"The bundle can't be built: {error}. See bundle_cache and bundle_path.")

    def _build(self, options: Options) -> Result:
        path = Path(options["path"]).resolve()
        cache = Path(options["cache"]).resolve() if options["cache"] else build.usual_cache()
        variables = site_variables.read(self.variables, self._templar.template)
        variables |= {f"bundle_{name}": options[name] for name in ("mirrors", "repositories", "packages")}
        settings = build.Settings(path, cache, variables, tuple(constants.COLLECTIONS_PATHS))
        builder = build.Builder(settings, self._display.display)
        if options["manifest"]:
            if any(options[name] for name in _REQUEST):
                self._display.warning("bundle_manifest is set, so the survey, targets and controller are not read.")
            earlier = bundle_archive.read_manifest(Path(options["manifest"]))
            if self._task.check_mode:
                return {"changed": True, "path": str(path), "summary": build.summary(earlier)}
            manifest = builder.build_again(earlier)
        else:
            wanted = request.read(*(options[name] or [] for name in _REQUEST))
            if self._task.check_mode:
                summary = [build.describe(contents) for contents in builder.resolve(wanted, fetch=False)]
                return {"changed": True, "path": str(path), "summary": summary}
            manifest = builder.build(wanted)
        summary = [f"{path}, with the id {manifest.id}", *build.summary(manifest)]
        return {"changed": manifest.written, "path": str(path), "id": manifest.id, "summary": summary}
