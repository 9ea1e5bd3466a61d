"""A recording's folder: make it, keep its journal, bound its size, and read it back."""
