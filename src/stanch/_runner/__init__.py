"""Launch a program with the probe in it, and drive its checkpoints."""
