"""Laws of one real number."""
