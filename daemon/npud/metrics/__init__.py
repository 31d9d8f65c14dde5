"""Prometheus metrics and the liveness probe."""
