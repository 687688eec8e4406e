"""A daemon's life: signals, logging, metrics and alarms."""
