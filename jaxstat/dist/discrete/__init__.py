"""Laws of one whole number."""
