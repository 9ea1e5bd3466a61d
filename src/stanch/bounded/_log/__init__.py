"""The execution log, and SpillList, which keeps its items there. Start at execution.py."""
