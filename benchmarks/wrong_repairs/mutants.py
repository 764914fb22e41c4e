"""Offers the verifier wrong mutations of right repairs.

python -m benchmarks.wrong_repairs.mutants [PROGRAMS]
"""

from __future__ import annotations

import sys
import tempfile
from collections import Counter
from pathlib import Path

from rewriter.files.project import open_project
from rewriter.sandbox.pool import Pool
from rewriter.settings import Settings
from tests.verifier.trial import wrong_repairs

MUTANTS_PER_PROGRAM = 25


def main() -> int:
    counts: Counter[str] = Counter()
    accepted: list[str] = []
    settings = Settings(unsafe_fixes=True)
    with tempfile.TemporaryDirectory() as scratch, Pool(open_project([Path(scratch)], settings), settings) as pool:
        for seed in range(100, 100 + (int(sys.argv[1]) if len(sys.argv) > 1 else 55)):
            found, passed = wrong_repairs(Path(tempfile.mkdtemp(dir=scratch)), pool, seed, MUTANTS_PER_PROGRAM)
            counts += found
            accepted += passed
    print(*accepted, sep="\n")
    print(f"{counts.total()} wrong repairs, of which {counts['run']} run without an error: {len(accepted)} accepted")
    return int(bool(accepted))


if __name__ == "__main__":
    sys.exit(main())
