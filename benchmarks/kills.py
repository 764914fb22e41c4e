"""Kills `fix` and `batch` at random moments. Exits 1 if a file is damaged, anything is left, or the next run is wrong.

python benchmarks/kills.py [KILLS]     on Linux; by default 1,000
"""

from __future__ import annotations

import contextlib
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

DEMO = Path(__file__).parents[1] / "demo"
COMMANDS = {"fix": ["fix", "-q"], "batch": ["batch", ".", "-q", "--output", "../out"]}
SIGNALS = (signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGHUP, signal.SIGINT)


def start(command: str, folder: Path) -> subprocess.Popen[bytes]:
    variables = {**os.environ, "TMPDIR": str(folder / "scratch"), "REWRITER_CACHE_DIR": str(folder / "cache")}
    line, nowhere = [sys.executable, "-m", "rewriter", *COMMANDS[command]], subprocess.DEVNULL
    return subprocess.Popen(line, cwd=folder / "demo", env=variables, stdout=nowhere, stderr=nowhere)


@contextlib.contextmanager
def fresh() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(DEMO, Path(folder, "demo"), ignore=shutil.ignore_patterns("__pycache__"))
        Path(folder, "scratch").mkdir()
        yield Path(folder)


def contents(folder: Path) -> dict[str, bytes]:
    """The project, the patches, and whatever should not be there."""
    patterns = ("demo/*", "out/patches/*", "out/**/.rewriter-*", "scratch/*")
    paths = (path for pattern in patterns for path in folder.glob(pattern))
    return {str(path.relative_to(folder)): path.read_bytes() if path.is_file() else b"" for path in paths}


def survives(folder: Path) -> bool:
    for _ in range(300):
        environments = []
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                environments.append((process / "environ").read_bytes())
        if not any(os.fsencode(folder / "cache") in environment for environment in environments):
            return False
        time.sleep(0.1)
    return True


def main() -> int:
    seconds, wanted = {}, {}
    for command in COMMANDS:
        with fresh() as folder:
            original, started = contents(folder), time.perf_counter()
            start(command, folder).wait()
            seconds[command], wanted[command] = time.perf_counter() - started, contents(folder)
            assert wanted[command] != original, f"{command} repairs nothing"
    outcomes: Counter[str] = Counter()
    for seed in range(int(sys.argv[1]) if sys.argv[1:] else 1000):
        chance = random.Random(seed)
        command, number = chance.choice([*COMMANDS]), chance.choice(SIGNALS)
        with fresh() as folder:
            with start(command, folder) as process:
                time.sleep(chance.uniform(0, seconds[command]))
                process.send_signal(number)
            problems = ["a process is left"] * survives(folder)
            now = contents(folder)
            problems += [f"{n} is damaged" for n in original if now.get(n) not in (original[n], wanted[command][n])]
            start(command, folder).wait()
            problems += ["the next run ends otherwise"] * (contents(folder) != wanted[command])
        outcomes.update(problems or ["unharmed"])
        if problems:
            print(f"seed {seed}, {command}, {number.name}: {'; '.join(problems)}", flush=True)
    print(dict(outcomes))
    return int(outcomes.keys() != {"unharmed"})


if __name__ == "__main__":
    sys.exit(main())
