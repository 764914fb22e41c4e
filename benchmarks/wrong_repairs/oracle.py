"""Runs a program to its end on plain torch, and compares what a user could observe. Uses none of the product's code."""

from __future__ import annotations

import contextlib
import gc
import math
import multiprocessing
import os
import random
import re
import runpy
import signal
import sys
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.wrong_repairs.draft import DATA_MODULE

RELATIVE, ABSOLUTE = 1e-4, 3e-6  # right repairs may add float32 numbers in another order
SECONDS = 120
NUMBER = re.compile(r"-?\d+\.?\d*(?:e[-+]?\d+)?")
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["torch", "torch._dynamo", __name__])  # the first optimizer imports the second


@dataclass
class Behaviour:
    error: str | None = None
    tensors: dict[str, np.ndarray] = field(default_factory=dict)
    """The gradients that each step received, and then the final parameters and buffers."""
    printed: dict[str, list[float]] = field(default_factory=dict)
    """The numbers printed with each wording. A line that moves with its step may pass lines of another wording."""
    optimizers: int = 0


def observe(text: str, data: str) -> Behaviour:
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, FORKS) as process:
        Path(folder, "train.py").write_text(text)
        Path(folder, f"{DATA_MODULE}.py").write_text(data)
        return process.submit(_run, folder).result()


def difference(found: Behaviour, wanted: Behaviour) -> str | None:
    """The first thing in which they differ."""
    if found.error or wanted.error:
        return f"it raises {found.error}" if found.error else f"the right repair raises {wanted.error}"
    for name in wanted.tensors | found.tensors:
        a, b = found.tensors.get(name), wanted.tensors.get(name)
        if a is None or b is None:
            return f"{name} is {'missing' if a is None else 'extra'}"
        if a.shape != b.shape or a.dtype != b.dtype or not _is_close(a.astype(float), b.astype(float)):
            return f"{name} differs"
    for wording in wanted.printed | found.printed:
        left, right = found.printed.get(wording, []), wanted.printed.get(wording, [])
        if len(left) != len(right) or not np.allclose(left, right, RELATIVE, 10 * ABSOLUTE):
            return f"it prints `{wording}` with {left[-4:]}, and not with {right[-4:]}"
    return None


def _is_close(a: np.ndarray, b: np.ndarray) -> bool:
    bound = RELATIVE * np.linalg.norm(b) + ABSOLUTE * math.sqrt(b.size)
    return np.array_equal(a, b, equal_nan=True) or bool(np.linalg.norm(a - b) <= bound)


def _run(folder: str) -> Behaviour:
    """In a fork of its own, so it need not undo anything."""
    import torch
    from torch.optim.optimizer import register_optimizer_step_pre_hook

    gc.freeze()  # a collection would touch, and so copy, all that the fork inherited
    seen = Behaviour()
    modules, optimizers = _instances(torch.nn.Module), _instances(torch.optim.Optimizer)
    steps: dict[int, int] = {}

    def keep(name: str, tensor: torch.Tensor) -> None:
        tensor = tensor.detach().to_dense()
        seen.tensors[name] = (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy().copy()

    def owned(optimizer: torch.optim.Optimizer) -> list[torch.Tensor]:
        return [p for group in optimizer.param_groups for p in group["params"]]

    def on_step(optimizer: torch.optim.Optimizer, *_: object) -> None:
        if any(p.grad is not None for p in owned(optimizer)):  # otherwise the step does nothing
            number = list(optimizers).index(id(optimizer))
            steps[number] = steps.get(number, -1) + 1
            for index, p in enumerate(owned(optimizer)):
                name = f"gradient {index} at step {steps[number]} of optimizer {number}"
                keep(name, torch.zeros_like(p) if p.grad is None else p.grad)

    def on_print(*values: object, **_: object) -> None:
        line = " ".join(map(str, values))
        line = re.sub(r", grad_fn=<\w+>", "", line)
        seen.printed.setdefault(NUMBER.sub("#", line), []).extend([*map(float, NUMBER.findall(line))] or [0.0])

    register_optimizer_step_pre_hook(on_step)
    os.chdir(folder)
    sys.path.insert(0, folder)
    multiprocessing.set_start_method("fork", force=True)  # for a DataLoader's workers
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    for seed in (torch.default_generator.manual_seed, random.seed, np.random.seed):
        seed(0)
    signal.signal(signal.SIGALRM, lambda *_: sys.exit("it does not end"))
    signal.alarm(SECONDS)
    try:
        with open(os.devnull, "w") as nowhere, contextlib.redirect_stdout(nowhere):
            names = runpy.run_path("train.py", {"print": on_print}, "__main__")
    except (Exception, SystemExit) as error:
        return Behaviour(f"{type(error).__name__}: {error}"[:300])
    holders = [m for m in modules.values() if m._parameters or m._buffers]  # a repair may add a plain layer
    final = {
        f"{name} of module {number} ({type(module).__name__})": tensor
        for number, module in enumerate(holders)
        for name, tensor in (*module.named_parameters(recurse=False), *module.named_buffers(recurse=False))
    }
    known = {id(tensor) for tensor in final.values()}
    loose = [*(p for optimizer in optimizers.values() for p in owned(optimizer)), *names.values()]
    leaves = {id(t): t for t in loose if torch.is_tensor(t) and t.is_leaf and t.requires_grad and id(t) not in known}
    final |= {f"leaf {number}": tensor for number, tensor in enumerate(leaves.values())}
    for name, tensor in final.items():
        keep(f"the final {name}", tensor)
        if not steps and tensor.is_leaf and tensor.grad is not None:  # then the gradients are the program's result
            keep(f"the gradient of {name}", tensor.grad)
    seen.optimizers = len(steps)
    return seen


def _instances(kind: Any) -> dict[int, Any]:
    """Fills with each instance that is built or copied from now on, in order."""
    found: dict[int, Any] = {}

    def recording(original: Any) -> Any:
        def method(self: Any, *arguments: Any, **keywords: Any) -> None:
            found[id(self)] = self
            original(self, *arguments, **keywords)

        return method

    kind.__init__, kind.__setstate__ = recording(kind.__init__), recording(kind.__setstate__)
    return found
