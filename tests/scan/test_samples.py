"""Each sample says on the line itself what `scan` must find there, and is also run to see that it is right.

A sample starts at `=== title`. `--- name.py` starts another file, `--- run` code that only the run sees, and
`--- unrunnable` excuses it from running. A line that must be reported ends in `# fault` or `# fault rule`, and
one that must be a doubtful suspect in `# doubtful`.
"""

import re
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from rewriter.files.project import open_project
from rewriter.scan import scan
from rewriter.settings import Settings

PRELUDE = """\
import torch
import torch.nn.functional as F
from torch import nn
from torch.optim import SGD
def data(): return torch.randn(6, 4)
def mlp(): return nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4))
"""
AUTOGRAD_ERROR = r"inplace operation|in-place operation|a second time|modified inplace"


@dataclass(frozen=True)
class Sample:
    title: str
    files: dict[str, str]
    run: str | None

    def expected(self):
        return {
            (name, number): mark.split()
            for name, text in self.files.items()
            for number, line in enumerate(text.split("\n"), 1)
            if (mark := line.partition("  # ")[2])
        }

    def write(self, folder):
        for name, text in self.files.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(text)


def read_samples():
    for path in sorted(Path(__file__).with_name("samples").glob("*.txt")):
        for block in re.split(r"^=== ", path.read_text(), flags=re.MULTILINE)[1:]:
            title, _, body = block.partition("\n")
            pieces = ["main.py", *re.split(r"^--- (.*)\n", body, flags=re.MULTILINE)]
            parts = dict(zip(pieces[::2], pieces[1::2], strict=True))
            files = {name: PRELUDE + text for name, text in parts.items() if name.endswith(".py")}
            yield Sample(title, files, None if "unrunnable" in parts else parts.get("run", ""))


def each(samples):
    return pytest.mark.parametrize("sample", samples, ids=[sample.title for sample in samples])


SAMPLES = list(read_samples())


@each(SAMPLES)
def test_exactly_the_marked_lines_are_reported(sample, tmp_path):
    sample.write(tmp_path)
    settings = Settings(cache=False)
    result = scan(open_project([tmp_path], settings), settings)
    expected = sample.expected()
    found = {(it.site.file, it.site.line): [it.fault, it.rule] for it in result.suspects if it.confident}
    doubted = {(it.site.file, it.site.line) for it in result.suspects if not it.confident}
    found |= {line: ["doubtful"] for line in doubted if expected.get(line) == ["doubtful"]}
    assert not result.skipped
    assert {line: words[: len(expected.get(line, words))] for line, words in found.items()} == expected


@each([sample for sample in SAMPLES if sample.run is not None])
def test_torch_refuses_exactly_the_marked_samples(sample, tmp_path, monkeypatch):
    sample.write(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    program = compile(sample.files["main.py"] + sample.run, "main.py", "exec")
    try:
        if sample.expected():
            with pytest.raises(RuntimeError, match=AUTOGRAD_ERROR):
                exec(program, {})
        else:
            exec(program, {})
    finally:
        for name in sample.files:
            sys.modules.pop(name.removesuffix(".py").removesuffix("/__init__").replace("/", "."), None)
