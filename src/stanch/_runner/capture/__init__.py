"""Ask a probe for checkpoints, when there is memory to take them."""
