"""What is kept on disk: the ledger, learned state, and safe ways to write a file."""
