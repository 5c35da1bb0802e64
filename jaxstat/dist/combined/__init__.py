"""Laws that cut, censor or mix other laws."""
