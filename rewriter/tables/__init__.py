"""What is known of torch and of the names that people use. The harness loads it too, so it keeps to Python 3.9."""
