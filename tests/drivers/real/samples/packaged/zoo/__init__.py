from .nowhere import anything

raise SystemExit("compile the extension first")
