"""Alters a run so that two can be compared."""
