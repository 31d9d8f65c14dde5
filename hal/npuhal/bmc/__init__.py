"""The server's BMC: its active alarms and its serial number, over IPMI. Every call blocks."""
