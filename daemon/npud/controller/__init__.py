"""The optional cluster-wide process."""
