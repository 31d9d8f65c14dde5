"""Looks at the hardware and the installation without a daemon, and changes neither."""
