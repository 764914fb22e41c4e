- id: rewriter-check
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

# The same with every dependency. Unlike the one above, it also takes `language: system`.
- id: rewriter
  name: rewriter check
  description: Find PyTorch in-place autograd faults without running anything.
  entry: rewriter check --output-format concise
  language: python
  types_or: [python, jupyter]
  require_serial: true
