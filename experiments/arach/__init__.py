"""The experiments of the ARACH paper, arXiv 2603.11067."""
