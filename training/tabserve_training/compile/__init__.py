"""Turns a fitted scikit-learn pipeline into an engine program. Training and import share it."""
