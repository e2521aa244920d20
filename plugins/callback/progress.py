"""A run's output in a screen or two: each role as it begins, what changed, and what failed."""

from __future__ import annotations

DOCUMENTATION = """
name: progress
type: stdout
short_description: Show progress, changes and each cause of failure once
description:
  - Names each role as it begins, and each task that changed or failed, with its hosts.
  - Ends with the hosts that did not finish and their causes, as P(gpuslice.cluster.summary#callback) does.
  - With C(-v) it prints what P(ansible.builtin.default#callback) prints.
author: The gpuslice maintainers (!UNKNOWN)
requirements:
  - C(stdout_callback = gpuslice.cluster.progress) in ansible.cfg
extends_documentation_fragment:
  - default_callback
  - result_format_callback
"""

import atexit
import functools
from typing import Any, Callable

from ansible import constants
from ansible.plugins.callback import default

from ..plugin_utils._common.words import plain
from ..plugin_utils._verify.failures import SHOW, Endings, causes


def _unless_verbose(method: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(method)
    def call(self: CallbackModule, *arguments: Any, **options: Any) -> None:
        chosen = getattr(default.CallbackModule, method.__name__) if self._display.verbosity else method
        chosen(self, *arguments, **options)

    return call


class CallbackModule(default.CallbackModule):
    CALLBACK_TYPE = "stdout"
    CALLBACK_NAME = "gpuslice.cluster.progress"

    def __init__(self) -> None:
        super().__init__()
        self._role = ""
        # What the current task has to say, as its title, its lines and its colour, with the hosts that say so.
        self._due: dict[tuple[str, tuple[str, ...], str], list[str]] = {}
        self._last_words: list[str] = []
        self._endings = Endings()
        atexit.register(self._endings.show, self._display)  # for a run that is interrupted

    def v2_playbook_on_play_start(self, play: Any) -> None:
        self._flush()
        self._role = ""
        super().v2_playbook_on_play_start(play)

    def v2_playbook_on_task_start(self, task: Any, is_conditional: bool) -> None:
        self._flush()
        role = task._role.get_name(include_role_fqcn=False) if task._role else ""
        if role and role != self._role and not self._display.verbosity:
            self._role = role
            self._display.display(role)
        super().v2_playbook_on_task_start(task, is_conditional)

    @_unless_verbose
    def _print_task_banner(self, task: Any) -> None:
        """A diff has its own header."""

    @_unless_verbose
    def v2_runner_on_ok(self, result: Any) -> None:
        self._handle_warnings(result.result)
        said = self._said(result) if result.task.resolved_action == "ansible.builtin.debug" else ()
        if result.task.vars.get(SHOW) == "last":
            self._last_words += said
        elif result.result.get("changed"):
            self._note("changed", result, said, constants.COLOR_CHANGED)
        elif said:
            self._note("note", result, said, constants.COLOR_OK)

    def v2_runner_on_failed(self, result: Any, ignore_errors: bool = False) -> None:
        if not ignore_errors:
            self._endings.failed(result)
        if self._display.verbosity:
            super().v2_runner_on_failed(result, ignore_errors)
            return
        self._handle_warnings(result.result)
        if not ignore_errors:
            self._note("failed", result, (), constants.COLOR_ERROR)
        elif "rows" not in result.result:  # which the verification table shows
            self._note("failed, and ignored", result, tuple(causes(result.result)), constants.COLOR_WARN)

    def v2_runner_on_unreachable(self, result: Any) -> None:
        self._endings.unreachable(result)
        if self._display.verbosity:
            super().v2_runner_on_unreachable(result)
        else:
            self._note("unreachable", result, (), constants.COLOR_UNREACHABLE)

    @_unless_verbose
    def v2_runner_item_on_ok(self, result: Any) -> None:
        self._handle_warnings(result.result)

    @_unless_verbose
    def v2_runner_item_on_failed(self, result: Any) -> None:
        self._handle_warnings(result.result)

    @_unless_verbose
    def v2_runner_retry(self, result: Any) -> None:
        """A task that waits has not failed."""

    @_unless_verbose
    def v2_playbook_on_include(self, included_file: Any) -> None:
        """The tasks in it speak for themselves."""

    def v2_playbook_on_no_hosts_remaining(self) -> None:
        self._flush()

    def v2_playbook_on_stats(self, stats: Any) -> None:
        self._flush()
        super().v2_playbook_on_stats(stats)
        for line in self._last_words:
            self._display.display(line)
        self._endings.show(self._display, stats)

    def _said(self, result: Any) -> tuple[str, ...]:
        self._clean_results(result.result, result.task.action)
        items = [each for each in result.result.get("results") or [result.result] if not each.get("skipped")]
        messages = [each["msg"] if "msg" in each else self._dump_results(each) for each in items]
        parts = [part for each in messages for part in (each if isinstance(each, list) else [each])]
        return tuple(plain(line) for part in parts for line in str(part).splitlines())

    def _note(self, what: str, result: Any, lines: tuple[str, ...], colour: str) -> None:
        title = f"{what}: {plain(result.task.name or result.task.action)}"
        self._due.setdefault((title, lines, colour), []).append(result.host.get_name())

    def _flush(self) -> None:
        for (title, lines, colour), hosts in self._due.items():
            text = [f"  {title} ({', '.join(sorted(hosts))})", *(f"    {line}" for line in lines)]
            self._display.display("\n".join(text), color=colour)
        self._due.clear()
