"""The `unit` driver: the real class or function around a suspect, built and called with synthesized arguments."""

from rewriter.drivers.unit.planner import INFERENCE_ONLY, drivers

__all__ = ["INFERENCE_ONLY", "drivers"]
