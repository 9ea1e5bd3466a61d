"""Act on memory pressure before the OOM killer does. Import the parts from `stanch`."""
