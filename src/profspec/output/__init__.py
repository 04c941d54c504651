"""Reports and exports: plain values in, text and files out."""
