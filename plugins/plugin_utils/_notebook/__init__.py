"""Notebooks on a share. Private to this collection."""
