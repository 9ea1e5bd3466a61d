"""Stage 5: put each finding into words, with advice."""
