"""Walks code as Python would run it, on values that are only partly known."""
