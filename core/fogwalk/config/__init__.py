"""What people write: settings, units and names, with the paths and limits."""
