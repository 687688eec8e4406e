"""A session without I/O: payloads in chunks against credit, resumption, and liveness."""
