"""What has changed between two periods of texts, with no labels."""
