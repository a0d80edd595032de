"""Fossil records simulated under the model, with the histories behind them."""
