"""What several features share on the controller. Private to this collection."""
