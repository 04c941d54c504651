"""Plans, sessions and the launcher: all that turns options into a bundle."""
