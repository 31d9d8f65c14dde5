"""Generated gRPC stubs. Run `make protos` after changing protos/."""
