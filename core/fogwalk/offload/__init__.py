"""The asyncio driver of a device's side: it carries out what the dispatcher decides."""
