"""One command for each paper, which runs its whole table at the published sizes."""
