"""Keeps each outcome as it comes, and sums them up. For a run that was cut off:

python -m benchmarks.wrong_repairs.report FOLDER
"""

from __future__ import annotations

import json
import sys
from collections import Counter, defaultdict
from pathlib import Path

from benchmarks.wrong_repairs.draft import DATA_MODULE
from benchmarks.wrong_repairs.trial import FAILURES, OUTCOMES, Trial

LOG = "outcomes.jsonl"


def record(folder: Path, trial: Trial) -> None:
    program = trial.program
    row = {"name": program.name, "kind": program.kind, "outcome": trial.outcome, "evidence": trial.evidence}
    with (folder / LOG).open("a") as log:
        print(json.dumps(row | {"seconds": round(trial.seconds, 2)}), file=log)
    if trial.outcome in ("missed", *FAILURES):
        case = folder / trial.outcome / f"{program.kind}-{program.name}"
        case.mkdir(parents=True, exist_ok=True)
        files = {"program.py": program.text, "reason.txt": trial.explanation + "\n"}
        files |= {"result.py": trial.text} if trial.text != program.text else {}
        files |= {f"right{number}.py": text for number, text in enumerate(program.right)}
        # Under another name, so that `fix` on this folder still cannot import it.
        for name, text in (files | {f"{DATA_MODULE}.txt": program.data}).items():
            (case / name).write_text(text)


def summary(folder: Path) -> str:
    rows = [json.loads(line) for line in (folder / LOG).read_text().splitlines()]
    groups: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for row in rows:
        for kind in (row["kind"], "total"):
            groups[row["name"].rpartition("-")[2], kind][row["outcome"]] += 1
    lines = [f"{'data':8}{'kind':13}" + "".join(f"{word:>{len(word) + 2}}" for word in OUTCOMES) + "  repaired"]
    for (half, kind), counts in sorted(groups.items(), key=lambda item: (item[0][0], item[0][1] == "total", item[0])):
        broken = counts["right"] + counts["missed"] + counts["wrong"]
        share = f"{counts['right'] / broken:10.1%}" if broken else ""
        lines.append(f"{half:8}{kind:13}" + "".join(f"{counts[word]:{len(word) + 2}}" for word in OUTCOMES) + share)
    evidence = Counter(kind for row in rows for kind in row["evidence"])
    lines.append(f"Edits by evidence: {dict(evidence)}")
    lines.append(f"{len(rows)} fixes, {sum(row['seconds'] for row in rows) / len(rows):.2f} s each")
    return "\n".join(lines)


if __name__ == "__main__":
    print(summary(Path(sys.argv[1])))
