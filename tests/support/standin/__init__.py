"""A C stand-in for libdcmi.so, and the rig that drives it."""

from tests.support.standin.rig import Mutation, StandIn

__all__ = ["Mutation", "StandIn"]
