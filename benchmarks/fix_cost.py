"""The time and peak memory of `fix`, of anomaly mode and of `watch()`, as ratios to one plain run of the repaired job.

python benchmarks/fix_cost.py     on an idle Linux machine
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

JOBS = {
    "large activations": """\
import torch

layers = torch.nn.ModuleList(torch.nn.Conv2d(12, 12, 3, padding=1) for _ in range(12))
optimizer = torch.optim.Adam(layers.parameters(), lr=1e-4)
for step in range(20):
    h = torch.randn(24, 12, 112, 112)
    for layer in layers:
        out = layer(h).relu()
        out += h
        h = out
    optimizer.zero_grad()
    h.square().mean().backward()
    optimizer.step()
""",
    "many small operations": """\
import torch

read, recur = torch.nn.Linear(6, 16), torch.nn.Linear(16, 16)
optimizer = torch.optim.Adam([*read.parameters(), *recur.parameters()], lr=1e-4)
for step in range(20):
    out, errors = torch.zeros(16), []
    for x in torch.randn(2500, 6):
        h = read(x)
        out = recur(out).sigmoid()
        out += h
        errors.append(out.abs().sum())
    optimizer.zero_grad()
    torch.stack(errors).mean().backward()
    optimizer.step()
""",
}
PREAMBLES = {
    "anomaly mode": "import torch; torch.autograd.set_detect_anomaly(True)",
    "watch()": "import rewriter; rewriter.watch()",
}


def cost(*command: str, cwd: str) -> tuple[float, int]:
    """Seconds, and the most kilobytes that the command's processes held together, each shared page counted once."""
    started, most = time.perf_counter(), 0
    with subprocess.Popen([sys.executable, *command], cwd=cwd, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            most = max(most, sum(map(proportional_size, family(process.pid))))
            time.sleep(0.1)
    if process.returncode:
        raise SystemExit(f"{' '.join(command)} failed")
    return time.perf_counter() - started, most


def family(pid: int) -> list[int]:
    parents = {}
    for entry in filter(str.isdigit, os.listdir("/proc")):
        fields = read(f"/proc/{entry}/stat").rpartition(")")[2].split()
        parents[int(entry)] = int(fields[1]) if fields else 0
    found = [pid]
    for member in found:
        found += [child for child, parent in parents.items() if parent == member]
    return found


def proportional_size(pid: int) -> int:
    return sum(
        int(line.split()[1]) for line in read(f"/proc/{pid}/smaps_rollup").splitlines() if line.startswith("Pss:")
    )


def read(path: str) -> str:
    try:
        return Path(path).read_text()
    except OSError:  # the process has ended
        return ""


def main() -> None:
    for name, text in JOBS.items():
        with tempfile.TemporaryDirectory() as folder:
            script = Path(folder, "train.py")
            script.write_text(text)
            costs = {"fix": cost("-m", "rewriter", "fix", "--quiet", "--run", "python train.py", cwd=folder)}
            seconds, memory = cost("train.py", cwd=folder)
            repaired = script.read_text()
            for way, preamble in PREAMBLES.items():
                script.write_text(f"{preamble}\n{repaired}")
                costs[way] = cost("train.py", cwd=folder)
        print(f"{name}: a plain run takes {seconds:.0f} s and {memory >> 10} MB")
        for way, (took, held) in costs.items():
            print(f"  {way}: {took / seconds:.1f} times the time, {held / memory:.2f} times the memory", flush=True)


if __name__ == "__main__":
    main()
