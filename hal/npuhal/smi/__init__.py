"""The backend that runs the vendor's `npu-smi` tool, and the parsers of what it prints."""
