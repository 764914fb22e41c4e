"""Repair autograd mutation faults, and prove each repair by running it."""
