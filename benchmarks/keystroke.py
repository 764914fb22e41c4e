"""The time from a keystroke to its findings in `rewriter server`, beside `ast.parse` of the same project.

python benchmarks/keystroke.py PROJECT
"""

from __future__ import annotations

import ast
import asyncio
import statistics
import sys
import time
from pathlib import Path

from editor import editing
from lsprotocol import types

FILES, KEYSTROKES = 40, 3


async def main(root: Path) -> None:
    texts = {path: path.read_bytes().decode() for path in sorted(root.rglob("*.py"))}
    started = time.perf_counter()
    for text in texts.values():
        ast.parse(text)
    parsing = time.perf_counter() - started
    models = [path for path, text in texts.items() if "def forward(" in text or "backward(" in text]
    delays = []
    async with editing(root) as editor:
        for path in models[:: max(len(models) // FILES, 1)]:
            await editor.findings(uri := editor.open(path))
            for count in range(1, KEYSTROKES + 1):
                started = time.perf_counter()
                editor.type(uri, f"{texts[path]}\n{'x' * count} = 1\n")
                await editor.findings(uri)
                delays.append(time.perf_counter() - started)
            editor.text_document_did_close(types.DidCloseTextDocumentParams(types.TextDocumentIdentifier(uri)))
    print(f"{sum(text.count(chr(10)) for text in texts.values()):,} lines; {len(delays)} keystrokes in model files")
    for name, delay in {
        "median": statistics.median(delays),
        "nine in ten": statistics.quantiles(delays, n=10)[-1],
        "worst": max(delays),
    }.items():
        print(f"{name}: {1000 * delay:.0f} ms, {delay / parsing:.2f} of parsing the project")


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1]).resolve()))
