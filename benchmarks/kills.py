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
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

DEMO = Path(__file__).parents[1] / "demo"
COMMANDS = {"fix": ["fix"], "batch": ["batch", ".", "--output", "../out"]}
SIGNALS = (signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGHUP, signal.SIGINT)
JOBS = 2
Normal = tuple[deque[float], dict[str, bytes]]


def start(command: str, folder: Path) -> subprocess.Popen[bytes]:
    variables = {**os.environ, "TMPDIR": str(folder / "scratch"), "REWRITER_CACHE_DIR": str(folder / "cache")}
    line, nowhere = [sys.executable, "-m", "rewriter", *COMMANDS[command], "-q", "--steps", "2"], subprocess.DEVNULL
    return subprocess.Popen(line, cwd=folder / "demo", env=variables, stdout=nowhere, stderr=nowhere)


def reset(folder: Path) -> None:
    shutil.rmtree(folder)
    shutil.copytree(DEMO, folder / "demo", ignore=shutil.ignore_patterns("__pycache__"))
    (folder / "scratch").mkdir()


@contextlib.contextmanager
def fresh() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        reset(Path(folder))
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


def undisturbed(command: str) -> Normal:
    """How long the command took lately, so that kills cover its whole run on a busy machine too, and what it leaves."""
    with fresh() as folder:
        original, started = contents(folder), time.perf_counter()
        start(command, folder).wait()
        assert contents(folder) != original, f"{command} repairs nothing"
        return deque([time.perf_counter() - started], maxlen=3), contents(folder)


def harm(normal: dict[str, Normal], seed: int) -> list[str]:
    chance = random.Random(seed)
    command, number = chance.choice([*COMMANDS]), chance.choice(SIGNALS)
    seconds, wanted = normal[command]
    with fresh() as folder:
        original = contents(folder)
        while True:
            with start(command, folder) as process:
                try:
                    process.wait(chance.uniform(0, max(seconds)))
                except subprocess.TimeoutExpired:
                    process.send_signal(number)
                    break
            reset(folder)  # it ended first, which is no kill
        problems = ["a process is left"] * survives(folder)
        now = contents(folder)
        problems += [f"{name} is damaged" for name in original if now.get(name) not in (original[name], wanted[name])]
        started = time.perf_counter()
        start(command, folder).wait()
        seconds.append(time.perf_counter() - started)
        problems += ["the next run ends otherwise"] * (contents(folder) != wanted)
    moment = "after" if any(now.get(name) != original[name] for name in original) else "before"
    print(f"seed {seed}, {command}, {number.name} {moment} a write: {'; '.join(problems) or 'unharmed'}", flush=True)
    return problems


def main() -> int:
    with ThreadPoolExecutor(JOBS) as pool:
        normal = dict(zip(COMMANDS, pool.map(undisturbed, COMMANDS), strict=True))
        found = list(pool.map(partial(harm, normal), range(int(sys.argv[1]) if sys.argv[1:] else 1000)))
    print(f"{len(found)} kills, {sum(map(bool, found))} did harm")
    return int(any(found))


if __name__ == "__main__":
    sys.exit(main())
