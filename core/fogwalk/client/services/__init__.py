"""Services called as ordinary Python. Only `blocking` and `asynchronous` wait for anything."""
