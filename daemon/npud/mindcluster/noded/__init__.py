"""The job of the vendor's NodeD: BMC alarms as the node-info ConfigMap, and the server's serial number."""

from npud.mindcluster.noded.service import run_node_info

__all__ = ["run_node_info"]
