"""A member of a testbed: the ordinary agent, node or broker, started when the hub says."""
