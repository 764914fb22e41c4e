"""Makes every run draw the same random numbers, and round in the same way."""

from __future__ import annotations

import contextlib
import os
import random
import sys
from typing import Any

import torch

SEED = 0


def seed_everything() -> None:
    torch.manual_seed(SEED)
    random.seed(SEED)
    numpy: Any = sys.modules.get("numpy")
    if numpy is not None:
        numpy.random.seed(SEED)
        # `default_rng()`, and the simulators built on it, ask the system for entropy here.
        with contextlib.suppress(AttributeError):
            numpy.random.bit_generator.randbits = random.Random(SEED).getrandbits


def repeatable_kernels() -> None:
    """TF32 and autotuning would drown a difference in noise. The program cannot switch them back on."""
    os.environ.update(NVIDIA_TF32_OVERRIDE="0", CUBLAS_WORKSPACE_CONFIG=":4096:8")
    for name, value in {"benchmark": False, "deterministic": True}.items():
        setattr(torch.backends.cudnn, name, value)
        setattr(type(torch.backends.cudnn), name, property(lambda _, fixed=value: fixed, lambda *_: None))  # type: ignore[misc]
