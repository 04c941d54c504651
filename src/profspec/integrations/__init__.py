"""profspec inside other frameworks. Each module imports its framework only if it needs to."""
