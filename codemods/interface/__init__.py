"""What a codemod is, what it may ask, and its manual page."""
