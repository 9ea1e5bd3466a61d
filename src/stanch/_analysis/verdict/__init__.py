"""Stage 4: combine results into verdicts, and forecast when a limit is reached."""
