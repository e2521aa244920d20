"""Send a bundle in pieces."""

from __future__ import annotations

import tempfile
from typing import Any, ClassVar

from ansible import constants
from ansible.errors import AnsibleActionFail

from ..module_utils._bundle.archive import Archive, opened
from ..module_utils._bundle.manifest import BundleError, size_text
from ..module_utils._bundle.store import PIECE, to_send
from ..plugin_utils._bundle import pieces as bundle_pieces
from ..plugin_utils._bundle import use as bundle_use
from ..plugin_utils._common.action import Action, Result


class ActionModule(Action):
    errors = (BundleError,)
    specification: ClassVar = {"bundle": {"required": True}, "folder": {"required": True}, "import_folder": {}}

    def perform(self, options: Result) -> Result:
        path = bundle_use.locate(options.pop("bundle"))
        bundle_use.checked(path)
        with opened(path) as archive:
            return self._store(archive, options)

    def _store(self, archive: Archive, options: Result) -> Result:
        items = archive.manifest.under("repositories", "images")
        options["items"] = [[item.path, item.size, item.sha256] for item in items]
        options.update(name=archive.manifest.id[:16], piece_size=bundle_pieces.PIECE_SIZE)

        def call(**more: Any) -> dict[str, Any]:
            answer = self.call({name: value for name, value in {**options, **more}.items() if value is not None})
            if answer.get("failed"):
                answer.pop("invocation", None)
                raise AnsibleActionFail(answer.get("msg", ""), result=answer)
            return answer

        def deliver(ranges: list[bundle_pieces.Range]) -> dict[str, Any]:
            with tempfile.NamedTemporaryFile(dir=constants.DEFAULT_LOCAL_TMP) as piece:
                bundle_pieces.write(archive, ranges, piece)
                remote = self.send(piece.name, PIECE)
            answer = call(piece=remote, ranges=[[item.sha256, start, length] for item, start, length in ranges])
            self._display.display(f"Sending the bundle: {size_text(to_send(items, answer['missing']))} to go")
            return answer

        state = call()
        if self._task.check_mode:
            sent = to_send(items, state["missing"])
        else:
            sent = bundle_pieces.send(archive, items, state["missing"], deliver)
        return {"changed": state["changed"], "was_current": not state["changed"], "sent": sent}
