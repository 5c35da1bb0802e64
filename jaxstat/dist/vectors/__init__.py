"""Laws of vectors and matrices."""
