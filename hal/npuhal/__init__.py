"""The hardware layer for Ascend NPUs. Standard library only."""
