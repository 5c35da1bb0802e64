"""Integrals under a law: from its tails (`quadrature`), or from its density alone (`numerical`)."""
