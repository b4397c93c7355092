"""The report of a run or of a matrix, as one HTML file."""
