"""The sections of the report. Each is one module here, and one entry of `analysis.report.SECTIONS`."""
