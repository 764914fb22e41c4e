"""`rewriter server`: `check` while you type, and `fix` when you ask, over the Language Server Protocol."""
