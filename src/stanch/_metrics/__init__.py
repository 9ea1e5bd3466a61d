"""Prometheus metrics and health checks for a running program. Start at exporter.py."""
