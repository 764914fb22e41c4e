"""`torch.distributions` for stand-ins. Samples come from torch's generator, so that a redrawn one shows."""

from __future__ import annotations

from typing import Any

from . import operations, smooth
from .value import HoldsValues, StandIn, is_constant, values_in, wrap


class Distribution(HoldsValues):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        found = values_in([args, [kwargs[key] for key in sorted(kwargs)]])
        self.__values__ = [value for value in found if not is_constant(value)] or [wrap(smooth.constant(0.6))]

    def _function(self, name: str, *others: Any) -> StandIn:
        result: StandIn = operations.apply(name, (*self.__values__, *others), {})
        return result

    def rsample(self, *shape: Any, **options: Any) -> StandIn:
        return self._function("rsample", wrap(smooth.noise()))

    def sample(self, *shape: Any, **options: Any) -> StandIn:
        detached: StandIn = operations.apply("detach", (Distribution.rsample(self),), {})
        return detached

    def log_prob(self, value: Any) -> StandIn:
        return self._function("log_prob", value)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in ("mean", "loc", "probs", "logits", "mode"):
            return operations.apply(name + " of", (self.__values__[0],), {})
        if name in ("scale", "stddev", "variance"):
            return operations.apply(name + " of", (self.__values__[-1],), {})
        return lambda *args: self._function(name, *args)
