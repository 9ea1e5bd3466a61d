"""What a launcher knows of a running program, for Prometheus and for probes. Start at exporter.py."""
