"""Write a report out in each format, and decide whether it stops a pipeline."""
