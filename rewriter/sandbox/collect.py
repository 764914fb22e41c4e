"""Joins what the processes of a run have left into one report."""

from __future__ import annotations

import signal
from dataclasses import replace
from pathlib import Path

from rewriter.protocol.codec import ProtocolError, loads
from rewriter.protocol.report import Failure, ProcessReport, RunReport, joined
from rewriter.protocol.request import Reply, Request

OUTPUT_TAIL = 8000  # bytes


def collect(request: Request, reply: Reply) -> RunReport:
    results = Path(request.results)
    output = _tail(results / "log").replace(request.overlay, request.root)
    try:
        written = {path.stem: loads(ProcessReport, path.read_bytes()) for path in results.glob("*.report")}
    except ProtocolError as error:
        return RunReport(failure=Failure("bug", str(error)), output=output)
    trainers = {path.stem for path in results.glob("*.trains")}
    in_order = sorted(written, key=lambda pid: (pid not in trainers, written[pid].order))
    reports = [written[pid].report for pid in in_order]
    is_stopped = any(report.stopped for report in reports)
    # Which helpers had begun or ended when a run was stopped is a matter of chance.
    compared = [
        written[pid].report for pid in in_order if pid in trainers or not (is_stopped or written[pid].is_worker)
    ]
    leader = next((each.report for each in written.values() if each.is_leader), None)
    ending = leader.failure if leader else None if is_stopped else _ending(request, reply)
    failures = [each.failure for each in reports if each.failure and each.failure.kind in ("autograd", "bug")]
    failures += filter(None, (written[pid].report.failure for pid in in_order if pid in trainers))
    if ending:  # its cause is likely to be the failure of a process that it started
        failures += [*filter(None, (each.failure for each in reports if each is not leader)), ending]
    elif trainers - written.keys():
        failures.append(Failure("crash", "lost a process that was training; it was killed, or it hung"))
    elif not written:
        failures.append(Failure("exit", "started no Python that imports torch, or only one that ignores PYTHONPATH"))
    whole, everyone = joined(compared or reports[:1] or [RunReport()]), joined(reports or [RunReport()])
    failure = next(iter(failures), None)
    return replace(whole, failure=failure, output=output, files=everyone.files, caught=everyone.caught)


def _ending(request: Request, reply: Reply) -> Failure | None:
    """Of a first process that wrote no report."""
    if reply.state == "killed":
        return Failure("timeout", f"was still running after {request.timeout:g} s")
    if reply.number < 0:
        name = signal.Signals(-reply.number).name
        cause = "; memory may have run out" if name == "SIGKILL" else f" ({signal.strsignal(-reply.number)})"
        return Failure("crash", f"was killed by {name}{cause}")
    if request.program.kind == "shell":
        return Failure("exit", f"ended with status {reply.number}") if reply.number else None
    return Failure("exit", f"ended abruptly with status {reply.number}")


def _tail(log: Path) -> str:
    try:
        with log.open("rb") as file:
            file.seek(max(0, log.stat().st_size - OUTPUT_TAIL))
            return file.read().decode(errors="replace")
    except OSError:
        return ""
