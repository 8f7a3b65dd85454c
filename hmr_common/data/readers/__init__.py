"""The file formats, each of which gives columns of cells."""
