"""Turns what the tape noted into suspects: the kind of fault, the lines involved and a sentence."""

from __future__ import annotations

import ast
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from rewriter.scan.autograd.tape import (
    ELEMENT,
    UNLESS_RENEWED,
    UNLESS_RESET,
    AbstractBackward,
    Conflict,
    Loop,
    Refusal,
    Tape,
)
from rewriter.scan.evaluate.machine import dotted
from rewriter.scan.evaluate.values import YES, AbstractStorage, Binding, Def, Instance, Node, Spot
from rewriter.scan.suspect import Fault, Site, Suspect

_OPERATORS = {"mul": "a product", "div": "a division", "pow": "a power", "matmul": "a matrix product"}
_PROBABILITIES = ("log_prob", "gather", "log", "indexing", "log_softmax")
_FILLER_WORDS = frozenset({"self", "opt", "optim", "optimizer", "optimiser", "step", "net", "model", "network"})


def suspects(tape: Tape) -> Iterator[Suspect]:
    for refusal in tape.refusals:
        yield _refused(refusal)
    for backward in tape.backwards:
        stale = []
        written: set[ast.AST] = set()
        for conflict in sorted(backward.conflicts, key=lambda conflict: not conflict.sure):
            if conflict.storage is None or conflict.storage.leaf:
                stale.append(conflict)
            elif conflict.change.place.at not in written:
                written.add(conflict.change.place.at)
                yield _overwritten(backward, conflict)
        if stale:
            yield from _stale(backward, stale)
        elif not backward.leaves:
            yield from _unseen_step_loop(backward)
    for conflict in tape.spoilt.values():
        yield _overwritten(None, conflict)


def site(place: Spot) -> Site:
    return Site(place.frame.module.name, place.at.lineno, place.frame.scope)


def _quote(node: ast.AST) -> str:
    text = " ".join(ast.unparse(node).split())
    return f"`{text if len(text) <= 60 else text[:57] + '...'}`"


def _suspect(
    fault: Fault,
    rule: str,
    message: str,
    where: Spot,
    story: tuple[Spot | None, Spot | None, Spot | None],
    confident: bool,
) -> Suspect:
    """`story` is where it was saved, changed and needed."""
    # The first call of each stack is the walk's own, not the user's.
    calls = [call for place in (*story, where) if place for call in place.stack()[:-1] if call.at.col_offset >= 0]
    via = dict.fromkeys(site(call) for call in sorted(calls, key=lambda call: call.frame.depth))
    saved, changed, backward = (site(place) if place else None for place in story)
    return Suspect(fault, rule, message, site(where), saved, changed, backward, tuple(via), confident)


def _written(at: ast.AST) -> str:
    """The expression that a statement or call writes to."""
    if isinstance(at, ast.AugAssign):
        return _quote(at.target)
    if isinstance(at, ast.Assign):
        target = at.targets[0]
        return _quote(target.value if isinstance(target, ast.Subscript) else target)
    if isinstance(at, ast.Call):
        out = next((keyword.value for keyword in at.keywords if keyword.arg == "out"), None)
        if (
            isinstance(at.func, ast.Attribute)
            and at.func.attr.endswith("_")
            and dotted(at.func.value) not in ("F", "torch")
        ):
            return _quote(at.func.value)
        if out or at.args:
            return _quote(out or at.args[0])
    return "a tensor"


def _refused(refusal: Refusal) -> Suspect:
    change, target = refusal.change, refusal.target
    name, story = _written(change.place.at), (None, change.place, None)
    sure = change.sure and refusal.grad == YES
    where = change.built or change.place
    if refusal.kind == "view":
        message = f"{name} is one of several views returned by `{target.sibling_of}`, which may not be changed in place"
        return _suspect("view-write", "out-of-place", message, where, story, sure)
    if refusal.kind in ("argument", "saved"):
        needs = (
            "it belongs to the caller, who may need it for" if refusal.kind == "argument" else "it is saved for another"
        )
        message = f"{name} is changed in place, but {needs} backward"
        return _suspect("overwritten", "out-of-place", message, where, story, False)
    if target.storage.presumed and target.members:
        # The parameters of an unknown network may be frozen, unless they are seen to have gradients.
        trained = any(storage.has_grad for storage in target.members)
        sure &= trained or ".grad" in change.place.frame.module.segment(change.place.at)
    in_forward = any(place.frame.scope.endswith(".forward") for place in change.place.stack())
    message = f"{name} is a leaf that needs a gradient, and is changed in place outside `torch.no_grad()`"
    return _suspect("leaf-write", "out-of-place" if in_forward else "guard-leaf-write", message, where, story, sure)


def _route(backward: AbstractBackward, node: Node) -> list[Node]:
    """The nodes from `node` to the loss."""
    route = [node]
    while (consumer := backward.consumers.get(route[-1])) is not None:
        route.append(consumer)
    return route


def _overwritten(backward: AbstractBackward | None, conflict: Conflict) -> Suspect:
    change, node = conflict.change, conflict.node
    saver = _OPERATORS.get(
        node.operation, node.operation if " " in node.operation else f"`{node.operation.strip('`')}`"
    )
    at = change.place.at
    if change.built is not None:
        message = f"{_quote(change.built.at)} overwrites its input, which {saver} saved for backward"
    else:
        message = f"{_written(at)} is changed in place after {saver} saved it for backward"
    rule = "clone-saved" if isinstance(at, ast.Assign) or _writes_part(at) else "out-of-place"
    sure = conflict.sure
    if backward is not None:
        sure &= node not in backward.doubtful
        # Between two assumed calls the caller may have renewed the tensor, or run the backward.
        sure &= not any(loop.assumed and node.time < loop.turn_start and loop.turn for loop in backward.loops)
    story = node.place, change.place, backward.place if backward else None
    return _suspect("overwritten", rule, message, change.built or change.place, story, sure)


def _writes_part(at: ast.AST) -> bool:
    if isinstance(at, ast.Call) and isinstance(at.func, ast.Attribute):
        return isinstance(at.func.value, ast.Subscript)
    return isinstance(at, ast.AugAssign) and isinstance(at.target, ast.Subscript)


def _words(name: str) -> set[str]:
    return {word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)} - _FILLER_WORDS


def _named_alike(optimizer: str, network: AbstractStorage) -> bool:
    return any(a.startswith(b) or b.startswith(a) for a in _words(optimizer) for b in _words(network.name))


def _ownership(backward: AbstractBackward, conflict: Conflict) -> bool | None:
    """Whether the optimizer that stepped owns the saved weights; None if that cannot be told."""
    candidates = conflict.change.guessed
    if candidates is None or conflict.storage is None:
        return True
    at = conflict.change.place.at
    optimizer = dotted(at.args[0] if isinstance(at, ast.Call) and at.args else at)
    alike = [storage for storage in candidates if _named_alike(optimizer, storage)]
    if alike:
        return conflict.storage in alike
    # It owns at least one of the candidates, and a retained graph is seldom shared only below all of them.
    return True if candidates <= backward.leaves or conflict.node in backward.earlier else None


class _Stale(NamedTuple):
    """A backward that runs into a graph from before an update."""

    backward: AbstractBackward
    conflict: Conflict
    sure: bool

    def report(self, fault: Fault, rule: str, message: str, where: Spot | None, sure: bool = True) -> Suspect:
        backward, change = self.backward, self.conflict.change
        saved = _beside(self.conflict.node.place, backward.place)
        story = saved, change.place if change.place.at.col_offset >= 0 else None, backward.place
        return _suspect(fault, rule, message, where or story[1] or saved, story, self.sure and sure)


def _beside(place: Spot, other: Spot | None) -> Spot:
    """The outermost call under `place` that is not part of a network: the forward as the training code spells it."""
    stack = place.stack()
    if other is not None:
        shared = {id(call.frame.names) for call in other.stack()}
        for outer, inner in itertools.pairwise(stack):
            if inner.frame.scope.endswith(".forward") and id(inner.frame.names) not in shared:
                return outer if outer.at.col_offset >= 0 else place
    return place


def _stale(backward: AbstractBackward, conflicts: list[Conflict]) -> Iterator[Suspect]:
    judged = [(conflict, _ownership(backward, conflict)) for conflict in conflicts]
    ranked = [
        _Stale(backward, conflict, conflict.sure and bool(owned) and conflict.node not in backward.doubtful)
        for conflict, owned in judged
        if owned is not False
    ]
    if not ranked:
        return
    stale = min(ranked, key=lambda it: (not it.sure, it.conflict.storage is None, it.conflict.change.time))
    change = stale.conflict.change
    for loop in reversed(backward.loops):
        if loop.start < change.time < loop.turn_start:
            yield _across_turns(stale, loop)
            return
    yield _within_turn(stale, {conflict.storage for conflict in conflicts})


def _loss(backward: AbstractBackward) -> str:
    at = backward.place.at if backward.place else None
    if isinstance(at, ast.Call) and isinstance(at.func, ast.Attribute):
        return f"the backward of {_quote(at.args[0] if at.args else at.func.value)}"
    return "the next backward"


def _within_turn(stale: _Stale, stepped: set[AbstractStorage | None]) -> Suspect:
    backward, conflict = stale.backward, stale.conflict
    if conflict.storage is None:
        message = f"{_loss(backward)} runs through a graph that {_quote(conflict.change.place.at)} has already freed"
        return stale.report("stepped", "recompute-forward", message, backward.place)
    forward = _quote(_beside(conflict.node.place, backward.place).at)
    message = f"{_quote(conflict.change.place.at)} changes weights that {forward} saved, before {_loss(backward)}"
    # If nothing below the stepped network is still to be trained, no gradient needs to enter it.
    waiting = {storage for storage in backward.leaves if storage not in stepped and not _changed_by(storage, conflict)}
    below, pending = {conflict.node}, [conflict.node]
    while pending:
        found = [node for node in pending.pop().inputs if node not in below]
        below.update(found)
        pending += found
    needless = bool(waiting) and all(waiting.isdisjoint(node.leaves) for node in below)
    return stale.report("stepped", "restrict-backward" if needless else "recompute-forward", message, None)


def _changed_by(storage: AbstractStorage, conflict: Conflict) -> bool:
    return conflict.change in storage.changes


def _across_turns(stale: _Stale, loop: Loop) -> Suspect:
    backward, node = stale.backward, stale.conflict.node
    route = _route(backward, node)
    carried = node.time > loop.start
    boundary = loop.turn_start if carried else loop.start
    old = [link for link in route if link.time < boundary]
    new = [link for link in route if link.time >= boundary]
    bindings = [link.binding for link in reversed(old) if link.binding is not None]
    binding = bindings[0] if bindings else None
    name = _quote(binding.target) if binding else "a tensor"
    where = binding.place if binding else None
    sure = _surely_kept(backward, loop, route, binding)
    if any(map(_subtracts_fresh, new[:6], [old[-1], *new])) and (not carried or old[-1].listed):
        sure |= not carried and backward.place is None
        made = next((link.binding for link in reversed(old) if link.binding and link.operation in _PROBABILITIES), None)
        name, where = (_quote(made.target), made.place) if made else (name, where)
        message = f"{name} is an old value that keeps the graph of its rollout, so later updates reach stale weights"
        return stale.report("rollout", "detach-rollout", message, where, sure)
    made_once = binding is not None and (binding.place.frame.scope.endswith(".__init__") or "cache" in binding.name)
    if carried and not made_once:
        message = f"{name} carries the graph of one update into the next"
        # Training code that was not seen may well detach a network's state from outside, but hardly its buffers.
        sure &= backward.place is not None or _in_training_step(backward) or _is_buffer(binding)
        return stale.report("carried", "detach-state", message, where, sure)
    if any(link.listed for link in old) and not made_once:
        if node not in backward.earlier:
            message = (
                f"{_quote(stale.conflict.change.place.at)} runs once per stored graph, and changes weights "
                "that the remaining graphs still need"
            )
            return stale.report("step-loop", "accumulate-then-step", message, None, sure)
        within = _within_turn(stale, {stale.conflict.storage})
        return stale.report("stepped", within.rule, within.message, None, sure)
    if not loop.open:
        return _within_turn(stale, {stale.conflict.storage})
    message = f"{name} is computed once from parameters, but every update backpropagates through it"
    return stale.report("derived-once", "recompute-forward", message, where, sure)


def _is_buffer(binding: Binding | None) -> bool:
    registered = rf"register_buffer\(\s*.{re.escape(binding.name)}\b" if binding else None
    return bool(binding and registered and re.search(registered, binding.place.frame.module.text))


def _in_training_step(backward: AbstractBackward) -> bool:
    """Whether the assumed backward is Lightning's, which leaves no one else to tend the state."""
    return any(
        call.frame.scope.endswith(".training_step") for node in backward.consumers for call in node.place.stack()
    )


def _subtracts_fresh(node: Node, old: Node) -> bool:
    """Whether `node` compares an old value with a new one, as PPO's ratio does."""
    return node.operation in ("sub", "div") and any(
        other is not old and other.operation in (*_PROBABILITIES, "sum", "exp") for other in node.inputs
    )


def _surely_kept(backward: AbstractBackward, loop: Loop, route: list[Node], binding: Binding | None) -> bool:
    """False if a branch, or code that was not followed, may cut the graph between updates."""
    links = {link.operation for link in route}
    if UNLESS_RENEWED in links or (UNLESS_RESET in links and backward.guard != loop.guard):
        return False
    if not loop.assumed:
        return True
    owner = binding.place.frame.receiver if binding else None
    if binding is None or not binding.attribute or not isinstance(owner, Instance):
        return False
    storer = binding.place.frame.scope.rpartition(".")[2]
    running = {place.frame.scope.rpartition(".")[2] for place in binding.place.stack()}
    if "__init__" in running and storer != "__init__":
        # What the constructor leaves to a method, others can call that method to renew.
        return False
    running.add("__init__")
    renews = re.compile(rf"\.{re.escape(binding.name)}\b[^=\n]*(=[^=]|detach|clear)")
    return not any(
        isinstance(method, Def) and name not in running and renews.search(cls.outer.module.segment(method))
        for cls in owner.cls.lineage
        for name, method in cls.members.items()
    )


def _unseen_step_loop(backward: AbstractBackward) -> Iterator[Suspect]:
    """A loop that steps with no forward in it must take its graphs from what it loops over."""
    step, loop = backward.last_step, backward.loops[-1] if backward.loops else None
    if step is None or loop is None or loop.assumed or not loop.start < step.time < loop.turn_start:
        return
    operations = {node.operation for node in backward.consumers}
    if ELEMENT not in operations or backward.doubtful or operations & {"a call", "the loss"}:
        return
    message = (
        f"{_quote(step.place.at)} runs once per stored graph, and changes weights that the remaining graphs still need"
    )
    # Stored graphs may each have an optimizer of their own.
    name = ast.unparse(step.place.at)
    bound = {part.id for part in ast.walk(loop.target) if isinstance(part, ast.Name)} if loop.target else set()
    sure = "[" not in name and name.partition(".")[0] not in bound and step.place.frame is loop.frame
    sure &= bound != {"_"}  # It takes nothing from what it loops over.
    yield _suspect("step-loop", "accumulate-then-step", message, step.place, (None, step.place, backward.place), sure)
