"""The program inside a worker.

It needs only the standard library of Python 3.8 or newer, so it runs in any interpreter or image
where fogwalk is not installed. A worker loads it under another name, so its imports are relative.
It avoids `typing`, `json`, `signal` and the like, as each adds milliseconds to every cold switch.
"""
