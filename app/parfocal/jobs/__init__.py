"""Job rows, leases and dispatch."""
