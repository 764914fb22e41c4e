"""What runs in the user's interpreter. Imports only the standard library and torch."""
