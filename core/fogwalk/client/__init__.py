"""What applications import: one call table, with a blocking and an asyncio client on it."""
