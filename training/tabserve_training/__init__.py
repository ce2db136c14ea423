"""The offline side of tabserve: from a table, or a fitted pipeline, to a verified bundle."""
