"""Where a walk starts, what it supplies, and which of its observations are suspects."""
