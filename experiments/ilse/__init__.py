"""The tables of the ILSE paper, arXiv 2603.22665."""
