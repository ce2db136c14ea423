"""Tables as people save them: read as blocks of text cells, and written back with scores."""
