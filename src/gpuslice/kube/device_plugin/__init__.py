"""The device plugin of a node, between its kubelet, its daemon and the API server."""
