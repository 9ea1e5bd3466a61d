"""What is known about particular libraries, as data."""
