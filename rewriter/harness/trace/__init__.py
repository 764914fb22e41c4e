"""Observes a run, and alters nothing."""
