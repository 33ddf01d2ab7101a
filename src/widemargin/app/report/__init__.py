"""Plots of a model, and the HTML report that gathers them."""
