"""From a table of text cells to typed, labelled rows."""
