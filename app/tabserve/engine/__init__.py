"""The compiled form of a pipeline: a tree of neutral steps over float64 matrices."""
