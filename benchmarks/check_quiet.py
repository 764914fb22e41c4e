"""Lists what `rewriter check` reports on maintained code, and how often. Each finding must then be read.

pip download --no-deps -d wheels transformers timm lightning stable-baselines3
python benchmarks/check_quiet.py wheels/*.whl
"""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from check_speed import torch_folder


def report(title: str, folder: Path) -> tuple[int, int]:
    """Prints the findings, and returns their number and that of the lines read."""
    command = [Path(sys.executable).with_name("rewriter"), "check", "--no-cache", "--output-format", "json", "."]
    result = json.loads(subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, check=False).stdout)
    lines = sum(path.read_bytes().count(b"\n") for path in folder.rglob("*.py"))
    print(f"{title}: {len(result['findings'])} findings in {lines:,} lines, {len(result['skipped'])} files skipped")
    for finding in result["findings"]:
        print(f"  {finding['path']}:{finding['line']}: {finding['message']}")
    return len(result["findings"]), lines


def main() -> None:
    counts = [report("torch", torch_folder())]
    for wheel in map(Path, sys.argv[1:]):
        with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(wheel) as archive:
            archive.extractall(folder)
            counts.append(report(" ".join(wheel.name.split("-")[:2]), Path(folder)))
    findings, lines = map(sum, zip(*counts, strict=True))
    print(f"all: {findings} findings in {lines:,} lines, or {findings / lines * 200_000:.2f} per 200,000")


if __name__ == "__main__":
    main()
