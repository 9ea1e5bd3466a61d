"""One module for each framework, each an optional extra."""
