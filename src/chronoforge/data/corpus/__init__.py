"""Public corpora and local files, prepared once into memory-mapped series."""
