"""`stanch attach`: diagnose a program that is running already. Start at attacher.py."""
