"""What export writes and the server loads: the manifest and the files."""
