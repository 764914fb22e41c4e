"""Repairs generated programs with effects, and judges each edit. Exits 1 on a wrong one, or if `fix` crashes."""

from __future__ import annotations

import argparse
import sys
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.wrong_repairs import report
from benchmarks.wrong_repairs.programs import generate
from benchmarks.wrong_repairs.trial import FAILURES
from benchmarks.wrong_repairs.workers import trials

HALVES = {"visible": [False], "hidden": [True], "both": [False, True]}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.wrong_repairs", description=__doc__)
    parser.add_argument("--seeds", nargs=2, type=int, default=(0, 2000), metavar=("FIRST", "END"))
    parser.add_argument("--data", choices=HALVES, default="both", help="hidden means behind a missing import")
    parser.add_argument("--steps", type=int, help="as for `rewriter fix`")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--output", type=Path, help="for the outcomes, and the wrong and missed cases")
    options = parser.parse_args()
    programs = [generate(seed, hidden) for seed in range(*options.seeds) for hidden in HALVES[options.data]]
    if not programs or options.jobs < 1:
        parser.error("it takes at least one seed and one job")
    folder = options.output or Path(tempfile.mkdtemp(prefix="wrong-repairs-"))
    if (folder / report.LOG).exists():
        parser.error(f"{folder} holds the outcomes of another run")
    folder.mkdir(parents=True, exist_ok=True)
    print(f"Writing to {folder}", flush=True)
    counts: Counter[str] = Counter()
    for trial in trials(programs, options.steps, options.jobs):
        report.record(folder, trial)
        counts[trial.outcome] += 1
        what = f"{trial.program.name} {trial.program.kind}: {trial.outcome}"
        print(f"{counts.total()}/{len(programs)} {what} in {trial.seconds:.1f} s", flush=True)
    print(report.summary(folder))
    return int(any(counts[outcome] for outcome in FAILURES))


if __name__ == "__main__":
    sys.exit(main())
