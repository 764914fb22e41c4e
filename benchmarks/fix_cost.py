"""The wall time of `fix`, as a ratio to running the repaired programs once.

python benchmarks/fix_cost.py FOLDER NAME     for instance: golden before.py
"""

from __future__ import annotations

import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SINGLES = 7  # programs that are also fixed alone, spread over those that need a repair


def seconds(*command: str, cwd: Path) -> float:
    started = time.perf_counter()
    done = subprocess.run([sys.executable, *command], cwd=cwd, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{' '.join(command)} failed in {cwd}:\n{done.stdout}{done.stderr}")
    return time.perf_counter() - started


def fix(folder: Path) -> float:
    return seconds("-m", "rewriter", "fix", "--unsafe-fixes", "--no-cache", ".", cwd=folder)


def copied(program: Path, folder: Path) -> Path:
    folder.mkdir(parents=True)
    return Path(shutil.copyfile(program, folder / "train.py"))


def main() -> None:
    programs = sorted(Path(sys.argv[1]).rglob(sys.argv[2]))
    with tempfile.TemporaryDirectory() as scratch:
        copies = [copied(program, Path(scratch, "all", str(number))) for number, program in enumerate(programs)]
        together = fix(Path(scratch, "all"))
        each_once = sum(seconds("train.py", cwd=copy.parent) for copy in copies)
        print(
            f"{len(programs)} programs in one call: {together:.1f} s, {together / each_once:.2f} of running each once"
        )
        broken = [p for p, copy in zip(programs, copies, strict=True) if p.read_bytes() != copy.read_bytes()]
        ratios = []
        for number, program in enumerate(broken[:: max(len(broken) // SINGLES, 1)]):
            folder = copied(program, Path(scratch, "one", str(number))).parent
            ratios.append(fix(folder) / seconds("train.py", cwd=folder))
        print(
            f"{len(ratios)} programs alone: median {statistics.median(ratios):.2f}, worst {max(ratios):.2f} of one run"
        )


if __name__ == "__main__":
    main()
