"""Puts wrong mutations of generated programs to the verifier."""

from collections import Counter

from rewriter.files.project import open_project
from rewriter.protocol.request import Program
from rewriter.repair.by_hand import inferred
from rewriter.verifier.rejection import Rejected
from rewriter.verifier.revision import ProgramRevision
from rewriter.verifier.verifier import Verifier
from tests.verifier.generated import agree, generate, gradients, mutants


def wrong_repairs(folder, pool, seed, most):
    """Counts the wrong mutants of one right repair by how they go wrong, and gives those that the verifier accepts."""
    program = generate(seed)
    (folder / "train.py").write_text(program.broken)
    verifier = Verifier(ProgramRevision(pool, open_project([folder], pool.settings), Program("script", "train.py"), {}))
    inferred(verifier, verifier.before.edited({"train.py": program.right}))  # a verifier that rejects all would pass
    wanted, counts, accepted = gradients(program.right), Counter(), []
    for mutant in mutants(program.right, seed):
        received = gradients(mutant)
        if (
            counts.total() < most
            and not agree(received, wanted)
            and (received is not None or counts["raise"] < most // 5)
        ):
            counts["raise" if received is None else "run"] += 1
            try:
                inferred(verifier, verifier.before.edited({"train.py": mutant}))
            except Rejected:
                continue
            accepted.append(mutant)
    return counts, accepted
