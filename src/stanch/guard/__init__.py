"""Act on memory pressure before the OOM killer does. Import the public names from `stanch`."""
