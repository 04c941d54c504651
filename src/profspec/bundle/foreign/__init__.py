"""Reads the files of other profilers as records, for the runtimes' backends and for importers."""
