"""One offline page for a report or a comparison. Python reduces the records to JSON, and `page/` draws it."""
