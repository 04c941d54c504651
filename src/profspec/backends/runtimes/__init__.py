"""The backends of ML runtimes. None imports its runtime: each waits for the program to."""
