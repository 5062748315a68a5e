"""Users' files and generated tasks."""
