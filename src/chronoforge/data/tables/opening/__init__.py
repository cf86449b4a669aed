"""From files, folders and frames to named columns of cells."""
