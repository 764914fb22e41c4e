"""Runs the user's statements with a small differentiable stand-in for every unknown. See docs/stand-ins.md."""
