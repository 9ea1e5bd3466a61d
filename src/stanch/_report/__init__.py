"""A report, written out."""
