"""Reading, patching and writing the user's files."""
