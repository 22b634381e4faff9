"""Where work goes when there is room for it."""
