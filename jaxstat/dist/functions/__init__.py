"""Laws of functions of several variables, which are known to within a stated error."""
