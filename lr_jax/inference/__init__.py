"""What the data say about a fit's coefficients and predictions, and how surely."""
