"""The text report. Each section is one module here, and one entry of `render.SECTIONS`."""
