"""The Kubernetes API client, and the signals that npud sends through it."""
