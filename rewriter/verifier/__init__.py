"""The one predicate that accepts or rejects an edit."""
