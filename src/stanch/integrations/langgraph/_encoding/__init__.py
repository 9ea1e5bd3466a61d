"""Turn channel values into pieces that checkpoints can share."""
