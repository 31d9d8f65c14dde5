"""The parts of tests/e2e/test_soak.py: the containers' job, the chaos, and the judge."""
