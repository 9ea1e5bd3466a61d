"""The entry points of stanch's own child processes."""
