"""Large CSV and JSON texts, read and written by kernels with no Python object for each cell."""
