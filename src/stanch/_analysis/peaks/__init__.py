"""From the peaks of a recording to the one that a report explains. Start at `explain_peak.py`."""
