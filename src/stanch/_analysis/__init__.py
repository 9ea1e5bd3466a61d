"""Pure functions from checkpoints to a report."""
