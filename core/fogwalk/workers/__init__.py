"""Workers: processes or containers that run one service for one device, a task at a time."""
