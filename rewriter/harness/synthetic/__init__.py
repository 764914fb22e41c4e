"""Runs code on made-up inputs, with `real/` tensors or `shapeless/` ones. Each has a `planner` and a `replay`."""
