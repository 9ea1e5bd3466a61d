"""The data that the other layers pass around, and its stored forms."""
