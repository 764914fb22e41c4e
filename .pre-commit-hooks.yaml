- id: rewriter
  name: rewriter check
  description: Find PyTorch in-place autograd faults without running anything.
  entry: rewriter check --output-format concise
  language: python
  types_or: [python, jupyter]
  # One process: it reads the whole project once, and uses every core itself.
  require_serial: true
