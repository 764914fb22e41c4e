"""Starts a run and fences it in: the fork server, the child, and the guard."""
