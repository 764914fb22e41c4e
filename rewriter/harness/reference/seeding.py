"""Makes every run draw the same random numbers."""

from __future__ import annotations

import contextlib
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
