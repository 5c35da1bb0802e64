"""What every verb stands on: precision, status, compilation, the run loop and tables."""
