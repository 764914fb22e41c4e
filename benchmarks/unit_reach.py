"""How often the unit driver can build, call and reproduce a fault put into somebody else's `forward`.

    python benchmarks/unit_reach.py REPOSITORY... [--each 4] [--seed 0]

In a scratch copy, `h = self.layer(...)` is followed by `h = h.tanh()` and `h *= 2`. A case counts when the driver's
program then fails on plain torch with autograd's error. Cases where `h` is no tensor count against the driver.
"""

from __future__ import annotations

import argparse
import ast
import contextlib
import random
import shutil
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from rewriter.drivers.synthetic import Synthetic
from rewriter.files.project import open_project
from rewriter.sandbox.pool import Pool
from rewriter.scan.suspect import Site, Suspect
from rewriter.settings import Settings


def places(path: Path, rng: random.Random) -> Iterator[tuple[str, ast.Assign]]:
    """One assignment from a layer for each `forward` that has any."""
    with contextlib.suppress(SyntaxError, ValueError):
        for owner in ast.parse(path.read_bytes()).body:
            for method in owner.body if isinstance(owner, ast.ClassDef) else ():
                if isinstance(method, ast.FunctionDef) and method.name == "forward":
                    found = [node for node in ast.walk(method) if assigns_from_layer(node)]
                    if found:
                        yield owner.name, rng.choice(found)


def assigns_from_layer(node: ast.AST) -> bool:
    match node:
        case ast.Assign(targets=[ast.Name()], value=ast.Call(args=[_, *_]) as call):
            return ast.unparse(call.func).startswith("self.")
    return False


def inject(path: Path, node: ast.Assign) -> int:
    lines = path.read_bytes().split(b"\n")
    indent, name = lines[node.lineno - 1][: node.col_offset], ast.unparse(node.targets[0]).encode()
    lines[node.end_lineno : node.end_lineno] = [indent + name + b" = " + name + b".tanh()", indent + name + b" *= 2"]
    path.write_bytes(b"\n".join(lines))
    return node.end_lineno + 2


def attempt(copy: Path, site: Site, pool: Pool) -> tuple[bool, str]:
    project = open_project([copy], Settings())
    answer = Synthetic(project, pool).real.answer(Suspect("overwritten", "out-of-place", "", site))
    if answer is None or answer.driver is None:
        return False, answer.blocked.reason if answer else "left to the stand-ins"
    failure = pool.any().run(answer.driver.program, project=project).failure
    return bool(failure and failure.kind == "autograd"), answer.driver.label


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repositories", type=Path, nargs="+")
    parser.add_argument("--each", type=int, default=4)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    outcomes, seconds = [], []
    with (
        tempfile.TemporaryDirectory() as scratch,
        Pool(open_project([Path(scratch)], Settings()), Settings()) as box,
    ):
        for repository in options.repositories:
            rng = random.Random(f"{repository.name}{options.seed}")
            found = [(path, *place) for path in sorted(repository.rglob("*.py")) for place in places(path, rng)]
            for path, owner, node in rng.sample(found, min(options.each, len(found))):
                copy = Path(scratch, str(len(outcomes)), "copy")
                shutil.copytree(repository, copy, ignore=shutil.ignore_patterns(".git", "*.png", "*.jpg", "*.gif"))
                file = path.relative_to(repository).as_posix()
                (copy / file).chmod(0o644)
                started = time.monotonic()
                reproduced, detail = attempt(copy, Site(file, inject(copy / file, node)), box)
                outcomes.append(reproduced)
                seconds.append(time.monotonic() - started)
                print("yes" if reproduced else "NO ", f"{seconds[-1]:4.1f}s", repository.name, file, owner, detail)
    print(f"reproduced {sum(outcomes)} of {len(outcomes)}; median {statistics.median(seconds):.1f} s")


if __name__ == "__main__":
    main()
