"""Captures child processes into their session's bundle, each as a stream of its own. See docs/processes.md.

In a parent, each capture has a `family`. `spawners` notice a child and give it its `orders`, and `post` makes a
session's flush and end reach it. In a child, `arrival` begins the capture and `endings` close it.
"""
