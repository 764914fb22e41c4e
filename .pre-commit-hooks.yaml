- id: rewriter
  name: rewriter check
  description: Find PyTorch in-place autograd faults without running anything.
  entry: rewriter check --output-format concise
  language: python
  # pip takes these as arguments. They are all that `check` needs, so torch stays out.
  additional_dependencies:
    [--no-deps, typer==0.20.0, click==8.1.8, shellingham, typing-extensions, pathspec, rapidfuzz, jinja2, markupsafe]
  types_or: [python, jupyter]
  # One process: it reads the whole project once, and uses every core itself.
  require_serial: true
