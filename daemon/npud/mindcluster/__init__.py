"""The vendor's formats, as views of the snapshot, and the Volcano handshake."""
