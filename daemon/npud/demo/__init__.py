"""The demo and its small kubelet."""
