"""Stage 3: group the growth that has one cause, and find its owner."""
