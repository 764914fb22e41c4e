"""Repairs generated programs, and offers the verifier wrong mutations of their right form.

python -m benchmarks.wrong_repairs [PROGRAMS]
"""

from __future__ import annotations

import sys
import tempfile
from collections import Counter
from pathlib import Path

from rewriter.files.project import open_project
from rewriter.sandbox.pool import Pool
from rewriter.settings import Settings
from tests.engine.trial import repairs, wrong_repairs

MUTANTS_PER_PROGRAM = 25


def main() -> int:
    seeds = range(100, 100 + (int(sys.argv[1]) if len(sys.argv) > 1 else 55))
    counts: Counter[str] = Counter()
    accepted: list[str] = []
    with tempfile.TemporaryDirectory() as scratch:
        outcomes = Counter(repairs(Path(tempfile.mkdtemp(dir=scratch)), seeds).values())
        print(f"{len(seeds)} programs:", ", ".join(f"{outcomes[word]} {word}" for word in ("right", "missed", "wrong")))
        settings = Settings(unsafe_fixes=True)
        with Pool(open_project([Path(scratch)], settings), settings) as pool:
            for seed in seeds:
                found, passed = wrong_repairs(Path(tempfile.mkdtemp(dir=scratch)), pool, seed, MUTANTS_PER_PROGRAM)
                counts += found
                accepted += passed
    print(*accepted, sep="\n")
    print(f"{counts.total()} wrong repairs, of which {counts['run']} run without an error: {len(accepted)} accepted")
    return int(bool(accepted or outcomes["wrong"]))


if __name__ == "__main__":
    sys.exit(main())
