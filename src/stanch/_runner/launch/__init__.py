"""Start a program with the probe in it."""
