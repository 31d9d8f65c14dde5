"""Simulated hardware, for tests, the demo and rehearsals."""
