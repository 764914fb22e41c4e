"""What the traceback of a failed job says about the project."""
