"""The file formats, one in each module."""
