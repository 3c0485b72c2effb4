"""From the graphs of vectors, series and angles to their factored laws."""
