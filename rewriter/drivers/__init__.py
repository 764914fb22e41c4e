"""Ways to execute the user's code."""
