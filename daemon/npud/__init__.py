"""npud: the node daemon for Ascend NPUs."""

__version__ = "0.1.0"
