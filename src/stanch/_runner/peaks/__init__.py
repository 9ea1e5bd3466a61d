"""The launcher's half of the flight recorder: follow memory, and keep its peaks."""
