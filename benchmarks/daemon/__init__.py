"""The node daemon's benchmark. docs/performance.md gives the method."""

import os

# Before gRPC is imported: its fork handlers can hang a program that starts a process.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
