"""A member of a testbed: the ordinary agent, node or broker, started on the emulator's orders."""
