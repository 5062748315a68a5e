"""Training a part of the backbone along with the head, while the loaded backbone stays as it is."""
