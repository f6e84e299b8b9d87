"""Averages, quantiles and histograms, and reductions that leave out NaNs."""
