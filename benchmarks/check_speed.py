"""Times `rewriter check` against yardsticks measured in the same run, and prints the ratios.

python benchmarks/check_speed.py [--torchfix PATH] [--checkouts FOLDER] [tree] [checkouts] [torchfix] [small] [scaling]
"""

from __future__ import annotations

import argparse
import importlib.util
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

LEAST_LINES = 5_000
PARSE = """
import ast, gc, pathlib, sys
gc.disable()
for path in pathlib.Path(sys.argv[1]).rglob("*.py"):
    try:
        ast.parse(path.read_bytes())
    except SyntaxError:
        pass
"""
HEADER = """\
import torch
from torch import nn

def train(batches, scale):
    net = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4))
    optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
    for h in batches:
"""
STEP = """\
        h = net(h)
        if h.sum() > scale:
            h += torch.tanh(h)
        h = h * scale
"""
FOOTER = """\
        h.sum().backward()
        optimizer.step()
"""


@dataclass(frozen=True)
class Cost:
    cpu: float
    wall: float
    megabytes: float
    """The peak of the largest process."""


def measure(*command: str | Path, repeats: int = 1) -> Cost:
    """The median cost of a command, with its child processes."""
    costs = []
    for _ in range(repeats):
        started = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode not in (0, 1):
            raise SystemExit(f"{' '.join(map(str, command))} exited with {process.returncode}")
        costs.append((usage.ru_utime + usage.ru_stime, time.perf_counter() - started, usage.ru_maxrss / 1024))
    return Cost(*map(statistics.median, zip(*costs, strict=True)))


def check(*arguments: str | Path, repeats: int = 1) -> Cost:
    return measure(Path(sys.executable).with_name("rewriter"), "check", *arguments, repeats=repeats)


def torch_folder() -> Path:
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        raise SystemExit("torch is not installed")
    return Path(spec.origin).parent


def tree() -> None:
    folder = torch_folder()
    parse = measure(sys.executable, "-c", PARSE, folder)
    cold = check("--no-cache", folder)
    print(
        f"torch, no cache: {cold.cpu / parse.cpu:.2f} times the CPU of ast.parse ({cold.cpu:.1f} s, {parse.cpu:.1f} s)"
    )
    print(f"  {cold.cpu / cold.wall:.2f} cores busy, {cold.megabytes:.0f} MB in the largest process")
    check(folder)
    warm = check(folder, repeats=3)
    print(f"torch, cached: {warm.wall / cold.wall:.3f} of the cold wall time ({warm.wall:.2f} s, {cold.wall:.1f} s)")


def checkouts(scratch: Path, folder: Path) -> None:
    """Each repository in `folder` that has enough Python. The least of three runs counts, as the least disturbed."""

    def cpu(*command: str | Path) -> float:
        return min(measure(*command).cpu for _ in range(3))

    def costs(path: Path) -> tuple[float, float]:
        ours = cpu(Path(sys.executable).with_name("rewriter"), "check", "--no-cache", "--jobs", "1", path)
        return ours, cpu(sys.executable, "-c", PARSE, path)

    start, idle = costs(programs(scratch / "least", 1, 1))
    ratios = []
    for path in sorted(filter(Path.is_dir, folder.iterdir())):
        lines = sum(file.read_bytes().count(b"\n") for file in path.rglob("*.py") if file.is_file())
        if lines >= LEAST_LINES:
            ours, parse = costs(path)
            ratios.append((ours / parse, (ours - start) / (parse - idle)))
            print(f"  {path.name}, {lines:,} lines: {ours / parse:.1f} ({ours:.2f} s, {parse:.2f} s)")
    for title, column in zip(("checkouts", "  less start-up"), zip(*ratios, strict=True), strict=False):
        median, worst = statistics.median(column), max(column)
        print(f"{title}: a median of {median:.1f} times the CPU of ast.parse, at worst {worst:.1f}")


def beside_torchfix(scratch: Path, torchfix: str) -> None:
    """On 200 files, spread evenly over the installed torch."""
    source, sample = torch_folder(), scratch / "sample"
    files = sorted(path for path in source.rglob("*.py") if "py312" not in path.name)
    for path in files[:: len(files) // 200][:200]:
        copy = sample / path.relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy)
    ours, theirs = check("--no-cache", sample, repeats=3), measure(torchfix, sample)
    print(f"200 files: {theirs.cpu / ours.cpu:.0f} times less CPU than TorchFix ({ours.cpu:.2f} s, {theirs.cpu:.0f} s)")


def programs(folder: Path, files: int, steps: int) -> Path:
    folder.mkdir()
    for number in range(files):
        (folder / f"train_{number}.py").write_text(HEADER + STEP * steps + FOOTER)
    return folder


def small(scratch: Path) -> None:
    file = programs(scratch / "small", 1, 5) / "train_0.py"
    idle = measure(sys.executable, "-c", "pass", repeats=21)
    for title, path in (
        ("one small file", file),
        ("one small file inside torch", torch_folder() / "nn/modules/fold.py"),
    ):
        cost = check("--no-cache", path, repeats=11)
        print(
            f"{title}: {cost.cpu / idle.cpu:.1f} times the CPU and {cost.wall / idle.wall:.1f} times the wall time of"
        )
        print(f"  python -c pass ({cost.cpu * 1000:.0f} ms, {idle.cpu * 1000:.0f} ms)")
    for title, arguments in (("--help", ["--help"]), ("check with a flag", ["check", "--jobs", "1", str(file)])):
        cost = measure(Path(sys.executable).with_name("rewriter"), *arguments, repeats=11)
        print(f"{title}: {cost.wall / idle.wall:.1f} times the wall time of python -c pass")


def scaling(scratch: Path) -> None:
    """The cost of starting is taken off, so that it cannot hide growth."""
    start = check("--no-cache", programs(scratch / "start", 1, 1), repeats=5).cpu
    for title, sizes in (("files", [(100, 5), (1000, 5)]), ("length of a function", [(1, 250), (1, 2500)])):
        folders = [programs(scratch / f"{files}-{steps}", files, steps) for files, steps in sizes]
        few, many = (check("--no-cache", folder, repeats=3).cpu for folder in folders)
        print(
            f"ten times the {title}: {many / few:.1f} times the CPU, {(many - start) / (few - start):.1f} less start-up"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="tree, checkouts, torchfix, small or scaling; all by default")
    parser.add_argument("--torchfix", help="the torchfix command, installed in an environment of its own")
    parser.add_argument("--checkouts", type=Path, help="a folder with one repository in each of its folders")
    options = parser.parse_args()
    parts = options.parts or ["tree", "checkouts", "torchfix", "small", "scaling"]
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        os.environ["REWRITER_CACHE_DIR"] = str(scratch / "cache")
        # An installed package has its bytecode, so the first run here is allowed to write it.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = str(scratch / "bytecode")
        check(programs(scratch / "first", 100, 1))
        if "tree" in parts:
            tree()
        if "checkouts" in parts and options.checkouts:
            checkouts(scratch, options.checkouts)
        elif "checkouts" in parts:
            print("checkouts: not measured; pass --checkouts")
        if "torchfix" in parts and options.torchfix:
            beside_torchfix(scratch, options.torchfix)
        elif "torchfix" in parts:
            print("200 files: not measured; pass --torchfix")
        if "small" in parts:
            small(scratch)
        if "scaling" in parts:
            scaling(scratch)


if __name__ == "__main__":
    main()
