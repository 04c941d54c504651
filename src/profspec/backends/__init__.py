"""The built-in backends. None imports another."""
