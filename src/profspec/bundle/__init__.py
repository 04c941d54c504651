"""The bundle file: its format, sinks, reader and writer."""
