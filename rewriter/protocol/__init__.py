"""All that crosses a process, defined once. The harness loads it too, so it keeps to Python 3.9 and its library."""
