"""The benchmark of injected faults: see `__main__` for the method."""
