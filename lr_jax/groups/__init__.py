"""One fit for each group of rows."""
