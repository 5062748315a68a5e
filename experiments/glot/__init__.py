"""The experiments of the GLOT paper, arXiv 2603.03389."""
