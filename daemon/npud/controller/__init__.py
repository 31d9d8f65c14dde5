"""The optional cluster-wide process: rescheduling, rank tables and preemption."""
