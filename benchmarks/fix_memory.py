"""The peak memory of verifying a model of 25 million parameters, as a ratio to plain training's.

python benchmarks/fix_memory.py
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PROGRAM = """\
import torch

layers = torch.nn.ModuleList(torch.nn.Linear(2048, 2048) for _ in range(6))
optimizer = torch.optim.SGD(layers.parameters(), lr=1e-3)
total = 0
for step in range({steps}):
    h = torch.randn(32, 2048)
    for layer in layers:
        out = layer(h).tanh()
        out += h
        h = out
    loss = h.square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    total += loss  # keeps every step's graph alive, as many scripts do
"""


def peak(*command: str, cwd: str) -> int:
    """The most kilobytes that the command's processes held together, each shared page counted once."""
    process = subprocess.Popen(
        [sys.executable, *command], cwd=cwd, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    most = 0
    while process.poll() is None:
        most = max(most, sum(map(proportional_size, family(process.pid))))
        time.sleep(0.02)
    if process.returncode:
        raise SystemExit(f"{' '.join(command)} failed")
    return most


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
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "train.py")
        script.write_text(PROGRAM.format(steps=20).replace("out += h", "out = out + h"))
        plain = peak("train.py", cwd=folder)
        for steps in (10, 20, 60):
            script.write_text(PROGRAM.format(steps=1000))
            used = peak("-m", "rewriter", "fix", "--steps", str(steps), "--timeout", "600", ".", cwd=folder)
            print(f"--steps {steps}: {used >> 10} MB, {used / plain:.2f} times plain training's {plain >> 10} MB")


if __name__ == "__main__":
    main()
