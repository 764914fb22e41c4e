"""Generates programs with effects, lets `fix` repair them, and judges each edit on plain torch."""
