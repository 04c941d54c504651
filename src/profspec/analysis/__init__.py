"""Bundles in, plain values out."""
