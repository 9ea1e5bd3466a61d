"""Read the heap of a process that has no probe, or of a core file. Start at reader.py."""
