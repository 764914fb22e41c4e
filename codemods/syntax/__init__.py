"""What codemods share: finding a run's frames in a LibCST tree, and editing around them."""
