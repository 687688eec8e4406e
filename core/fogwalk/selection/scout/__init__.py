"""Scout, fogwalk's own policy."""
