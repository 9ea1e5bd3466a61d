"""Record a running program. Start at watcher.py."""
