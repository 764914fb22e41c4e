"""The child's half of the `unit` driver: `probe` searches for a plan, and `replay` trains by it."""
