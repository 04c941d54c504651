"""Records as the spans, series and stacks that both the exports and the HTML page draw."""
