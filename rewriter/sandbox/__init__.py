"""The parent's side of a guarded run."""
