"""Answers as Inspire's CLI does, and runs each workload as a detached local process.

Its state, and the switches that a test sets, are files beside it.
"""

import hashlib
import importlib
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

SITE = Path(__file__).absolute().parent
SETTINGS = SITE / "home" / ".inspire"
FLAGS = {"--no-env-file", "--json", "--all", "--yes", "--no-wait", "--wait"}
EXIT_CODE_IF_MISSING = {"job": 16, "hpc": 12, "ray": 12, "serving": 12, "notebook": 13}
SUPERVISOR = 'bash -c "$1" > log 2>&1; echo $? > exit.new; mv exit.new exit'
USAGE, CONFIG, VALIDATION, API = 2, 10, 12, 13


@dataclass
class Call:
    words: list[str]
    options: dict[str, str]

    @classmethod
    def parse(cls, arguments: list[str]) -> "Call":
        call, rest = cls([], {}), iter(arguments)
        for argument in rest:
            option, equals, value = argument.partition("=")
            if argument == "--":
                call.words.extend(rest)
            elif not argument.startswith("-"):
                call.words.append(argument)
            else:
                call.options[option] = value if equals or option in FLAGS else next(rest, "")
        return call

    @property
    def account(self) -> str:
        return self.options.get("--account") or (SETTINGS / "current").read_text()

    @property
    def scope(self) -> list[str]:
        return [self.account, self.words[0], self.options["--workspace"]]


@dataclass
class Workload:
    folder: Path
    scope: list[str]
    name: str
    group: int

    @property
    def status(self) -> str:
        kind = self.scope[1]
        if (self.folder / "stopped").exists():
            return "CANCELLED" if kind == "job" else "STOPPED"
        if kind == "notebook" or not (self.folder / "exit").exists():
            return "RUNNING"
        return "SUCCEEDED" if (self.folder / "exit").read_text() == "0\n" else "FAILED"

    def describe(self) -> dict[str, str]:
        return {"name": self.name, "status": self.status}

    def stop(self) -> None:
        if self.status == "RUNNING":
            (self.folder / "stopped").touch()
            if not (self.folder / "exit").exists():
                with suppress(ProcessLookupError):
                    os.killpg(self.group, signal.SIGKILL)


def fail(code: int, kind: str, message: str) -> NoReturn:
    error = {"type": kind, "code": code, "message": message}
    print(json.dumps({"success": False, "error": error}), file=sys.stderr)
    sys.exit(code)


def check_with_real_parser(arguments: list[str]) -> None:
    """Parses only: no command of the real CLI is invoked."""
    # Loading it takes a second, and polls repeat themselves.
    accepted = SITE / "parsed" / hashlib.sha256(json.dumps(arguments).encode()).hexdigest()
    if accepted.exists():
        return
    click = importlib.import_module("click")
    command = importlib.import_module("inspire.cli.main").main

    def disarm(each: object) -> None:
        setattr(each, "callback", lambda **_: None)
        for child in getattr(each, "commands", {}).values():
            disarm(child)

    disarm(command)
    try:
        if command.main(args=arguments, prog_name="inspire", standalone_mode=False) is not None:
            sys.exit(0)  # It has printed its help.
    except click.ClickException as error:
        print(f"Error: {error.format_message()}", file=sys.stderr)
        sys.exit(USAGE)
    accepted.touch()


def take_switch(name: str) -> bool:
    try:
        (SITE / name).unlink()
    except FileNotFoundError:
        return False
    return True


def start(call: Call) -> None:
    folder = SITE / "jobs" / f"{time.time_ns()}-{os.getpid()}"
    folder.mkdir()
    command = call.options.get("--command") or call.options.get("--entrypoint", "")
    process = subprocess.Popen(
        ["sh", "-c", SUPERVISOR, "-", command],
        cwd=folder,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    (folder / "facts.new").write_text(json.dumps([call.scope, call.options["--name"], process.pid]))
    (folder / "facts.new").rename(folder / "facts")


def workloads(call: Call) -> Iterator[Workload]:
    for facts in sorted(SITE.glob("jobs/*/facts")):
        workload = Workload(facts.parent, *json.loads(facts.read_text()))
        if workload.scope == call.scope:
            yield workload


def resolve(call: Call) -> Workload:
    kind, _, name = call.words[:3]
    matches = [workload for workload in workloads(call) if workload.name == name]
    pick = int(call.options.get("--pick", 1))
    if len(matches) < pick:
        fail(EXIT_CODE_IF_MISSING[kind], "NotFound", f"No {kind} is named {name}")
    if len(matches) > 1 and "--pick" not in call.options:
        fail(16 if kind == "job" else VALIDATION, "AmbiguousName", f"Several are named {name}")
    return matches[pick - 1]


def create(call: Call) -> object:
    if call.words[0] == "notebook" and "--no-wait" not in call.options:
        fail(VALIDATION, "ValidationError", "The real CLI would block here")
    start(call)
    if take_switch("repeat-create"):
        start(call)
    if take_switch("lose-reply"):
        fail(API, "APIError", "Connection reset by peer")
    return {"name": call.options["--name"], "status": "created"}


def answer(call: Call) -> object:
    if not (SETTINGS / "accounts" / call.account).is_dir():
        fail(CONFIG, "ConfigError", f"Account not found: {call.account}")
    if call.words == ["account", "current"]:
        return {"name": (SETTINGS / "current").read_text()}
    if (SITE / "outage").exists():
        fail(API, "APIError", "503 Service Unavailable")
    kind, verb = call.words[:2]
    if kind not in EXIT_CODE_IF_MISSING or verb == "quota":
        return {"items": []}
    if verb == "create":
        return create(call)
    if verb == "list":
        keyword = call.options.get("--keyword", "")
        items = [each.describe() for each in workloads(call) if keyword in each.name]
        return {"items": items if "--all" in call.options else items[:20]}
    workload = resolve(call)
    if verb == "logs":
        lines = (workload.folder / "log").read_text(errors="replace").splitlines()
        shown = lines if "--all" in call.options else lines[-100:]
        return {"logs": [{"message": line} for line in shown], "truncated": shown != lines}
    if verb == "stop" and kind == "ray" and workload.status != "RUNNING":
        fail(API, "APIError", "It is not running")
    if verb == "delete" and "--yes" not in call.options:
        fail(VALIDATION, "ConfirmationRequired", "Pass --yes")
    if verb in ("stop", "delete"):
        workload.stop()
    if verb == "delete":
        (workload.folder / "facts").unlink()
    return workload.describe()


def main(arguments: list[str]) -> None:
    # As on the platform, none of the caller's variables reaches a workload.
    search_path = os.environ.get("PATH", os.defpath)
    os.environ.clear()
    os.environ.update(PATH=search_path, HOME=str(SITE / "home"), SAR_TEST_CLUSTER=str(SITE))
    os.environ.update(LANG="C.UTF-8", INSPIRE_SKIP_UPDATE_CHECK="1")
    with (SITE / "calls").open("a") as calls:
        calls.write(json.dumps(arguments) + "\n")
    if (SITE / "use-real-parser").exists():
        check_with_real_parser(arguments)
    print(json.dumps({"success": True, "data": answer(Call.parse(arguments))}))


if __name__ == "__main__":
    main(sys.argv[1:])
