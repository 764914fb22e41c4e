"""What an edit must leave alone besides gradients. Each check passes, or raises `Rejected`."""
