"""Prints the verification table, which a callback would quote or fold, and writes the report."""

from __future__ import annotations

import json
from datetime import datetime, timezone
from pathlib import Path

from ..module_utils._host import atomic
from ..plugin_utils._common.action import OnController, Result, failed
from ..plugin_utils._verify import report, report_page
from ..plugin_utils._verify.table import table


class ActionModule(OnController):
    def perform(self, options: Result) -> Result:
        variables = self.variables["hostvars"]
        rows = {host: variables[host].get("verify_rows") for host in options["hosts"]}
        self._display.display("\n".join(["", *table(rows, every_row=self._display.verbosity > 0), ""]))
        if self._task.check_mode or not options["folder"]:
            return {"changed": False, "files": []}
        hosts = {host: (its_rows, variables[host].get("_verify_host")) for host, its_rows in rows.items()}
        data = report.build(hosts, datetime.now(timezone.utc).isoformat(timespec="seconds"))
        folder = Path(options["folder"]).absolute()
        texts = {
            folder / "verify.json": json.dumps(data, indent=1) + "\n",
            folder / "verify.xml": report.junit(data),
            folder / "verify.html": report_page.page(data),
        }
        try:
            folder.mkdir(parents=True, exist_ok=True)
            for path, text in texts.items():
                # A web server or a CI job may read the last report meanwhile.
                atomic.write(path, text.encode(errors="replace"), contended=True)
        except OSError as error:
            fix = 'Set verify_report_folder to a folder that you may write, or to "" for no report.'
            return failed(f"The report cannot be written to {folder}: {error.strerror}. {fix}")
        self._display.display(f"The report: {folder / 'verify.html'}\n")
        return {"changed": False, "files": [str(path) for path in texts]}
