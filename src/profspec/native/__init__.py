"""The C extension, for what must be fast or run without the GIL, and the Python that it calls."""
