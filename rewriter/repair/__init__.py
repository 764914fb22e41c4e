"""The repair loop: trace, propose, verify."""
