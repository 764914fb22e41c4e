"""One file per codemod."""
