"""Deciding what a POWER9 host needs. Private to this collection."""
