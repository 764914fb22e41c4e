"""Score the `rewriter` on PATH on public repositories, each with one injected fault.

    python -m benchmarks.injected CHECKOUTS [open | held | NAME ...] [--patches DIR] [--plain | --check | --unedited]

CHECKOUTS holds one folder for each row of sites.tsv, under the row's name, with that commit's source and
configuration files, and no data or weights. Each is copied, edited as its row says, and given to
`rewriter fix --diff --unsafe-fixes` with no network. A site counts when a finding with a verified repair points at one
of its `lines`, which are numbered as in the edited files. A count says that a repair was offered, not that it is
right: read the patches. "Plain" is whether `fix` would write it without `--unsafe-fixes`, going by the finding's
relation and notes; `--plain` measures that instead.

The sites are model-labelled. A model that had not seen rewriter's source chose each edit, and judged by reading that
it makes training fail; no repository was run to confirm this, nor that its unedited code works. Develop against the
`open` rows. The `held` ones measure first sight only until somebody reads them or their results to improve the tool;
for a new figure, mark them `open` and add others.
"""

from __future__ import annotations

import argparse
import csv
import json
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .operators import inject

Site = dict[str, str]
Finding = dict[str, Any]

LIMIT_S = 600
COMMANDS = {
    "fix": ["fix", "--diff", "--unsafe-fixes"],
    "plain": ["fix", "--diff"],
    "unedited": ["fix", "--diff"],
    "check": ["check"],
}


@dataclass(frozen=True)
class Result:
    site: Site
    here: list[Finding]
    elsewhere: list[Finding]
    seconds: float
    failure: str


def points_at(finding: Finding, site: Site) -> bool:
    return any(f"{place['path']}:{place['line']}" in site["lines"].split() for place in [finding, *finding["related"]])


def counted(findings: list[Finding]) -> list[Finding]:
    """The verified repairs of `fix`, or the suspects of `check`."""
    return [finding for finding in findings if finding["status"] in ("fixed", "fixable", "suspect")]


def is_plain(finding: Finding) -> bool:
    latent = any("fails only if" in note for note in finding["notes"])
    return not latent and finding["relation"] not in ("truncated", "constant")


def run(site: Site, checkouts: Path, mode: str) -> Result:
    command = ["timeout", "-k", "10", str(LIMIT_S), "unshare", "--net", "rewriter", *COMMANDS[mode]]
    with tempfile.TemporaryDirectory() as work:
        copy = shutil.copytree(checkouts / site["name"], Path(work) / "repo", symlinks=True)
        if mode != "unedited":
            file = copy / site["file"]
            file.write_bytes(inject(file.read_bytes().decode(), site["edit"]).encode())
        started = time.monotonic()
        done = subprocess.run([*command, "--output-format", "json", "."], cwd=copy, capture_output=True, text=True)
        seconds = time.monotonic() - started
    try:
        findings = json.loads(done.stdout)["findings"] if done.returncode in (0, 1) else None
    except json.JSONDecodeError:
        findings = None
    if findings is None:
        reason = "timed out" if seconds >= LIMIT_S else " ".join(done.stderr[-200:].split())
        return Result(site, [], [], seconds, f"exit {done.returncode}: {reason}")
    here = [finding for finding in findings if mode != "unedited" and points_at(finding, site)]
    here.sort(key=lambda finding: (not counted([finding]), not is_plain(finding)))
    return Result(site, here, [finding for finding in findings if finding not in here], seconds, "")


def describe(result: Result, mode: str) -> str:
    head = "{name:11} {half:5}{kind:23}".format_map(result.site)
    hits, others = counted(result.here), counted(result.elsewhere)
    if result.failure:
        return f"{head}FAILED, {result.failure}"
    if mode == "unedited":
        repairs = "".join(f"\n    {f['path']}:{f['line']} {f['rule']} ({f['evidence']}): {f['repair']}" for f in others)
        return f"{head}{len(others)} repairs, {result.seconds:.0f} s{repairs}"
    best = result.here[0] if result.here else {}
    verdict = f"{'yes' if hits else 'no':4}{best.get('status', 'no finding'):13}"
    if mode != "check":
        safety = "-" if not hits else "plain" if mode == "plain" or is_plain(best) else "unsafe"
        verdict += f"{best.get('evidence') or '-':10}{safety:7}"
    return f"{head}{verdict}+{len(others)} elsewhere, {result.seconds:.0f} s"


def total(results: list[Result], mode: str) -> str:
    hits = [result.here[0] for result in results if counted(result.here)]
    others = sum(len(counted(result.elsewhere)) for result in results)
    score = {
        "fix": f"{len(hits)}/{len(results)} repaired, {sum(map(is_plain, hits))} by a plain fix, {others} elsewhere",
        "plain": f"{len(hits)}/{len(results)} repaired, {others} elsewhere",
        "check": f"{len(hits)}/{len(results)} found, {others} elsewhere",
        "unedited": f"{others} repairs in {len(results)} unedited repositories",
    }[mode]
    return f"{score}, {sum(bool(result.failure) for result in results)} runs failed"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkouts", type=Path)
    parser.add_argument("only", nargs="*", help="names of sites, or `open` or `held`")
    parser.add_argument("--patches", type=Path, help="folder to keep each repository's patches in")
    parser.add_argument("--serial", action="store_true", help="run one site at a time instead of two, for timings")
    modes = parser.add_mutually_exclusive_group()
    for mode, text in {
        "plain": "run fix without --unsafe-fixes",
        "check": "run check: a site counts when a suspect points at it",
        "unedited": "inject nothing, and list every repair that a plain fix would write",
    }.items():
        modes.add_argument(f"--{mode}", dest="mode", action="store_const", const=mode, default="fix", help=text)
    args = parser.parse_intermixed_args()

    with Path(__file__).with_name("sites.tsv").open() as table:
        sites = [
            s for s in csv.DictReader(table, delimiter="\t") if not args.only or {s["name"], s["half"]} & {*args.only}
        ]
    if unknown := {*args.only} - {site[column] for site in sites for column in ("name", "half")}:
        parser.error(f"no such site or half: {' '.join(sorted(unknown))}")
    if absent := [site["name"] for site in sites if not (args.checkouts / site["name"]).is_dir()]:
        parser.error(f"no checkout for: {' '.join(absent)}")

    results = []
    with ThreadPoolExecutor(1 if args.serial else 2) as pool:
        for result in pool.map(lambda site: run(site, args.checkouts, args.mode), sites):
            results.append(result)
            print(describe(result, args.mode), flush=True)
            patch = "".join(finding["patch"] or "" for finding in counted(result.here + result.elsewhere))
            if args.patches and patch:
                args.patches.mkdir(parents=True, exist_ok=True)
                (args.patches / f"{result.site['name']}.diff").write_bytes(patch.encode("utf-8", "surrogateescape"))
    for half in ("open", "held"):
        if part := [result for result in results if result.site["half"] == half]:
            print(f"{half}: {total(part, args.mode)}")
    return int(any(result.failure for result in results))


if __name__ == "__main__":
    sys.exit(main())
