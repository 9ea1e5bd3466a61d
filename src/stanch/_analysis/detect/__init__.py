"""Stage 2: find the series that keep growing."""
