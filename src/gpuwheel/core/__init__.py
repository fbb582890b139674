"""The values that every stage passes around, and the version facts behind them."""
