"""Static analysis: finds suspects without running anything."""
