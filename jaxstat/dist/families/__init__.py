"""Exponential families and conjugate updates."""
