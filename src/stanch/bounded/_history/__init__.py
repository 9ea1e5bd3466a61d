"""Conversations that are stored whole and read a window at a time. Start at history.py."""
