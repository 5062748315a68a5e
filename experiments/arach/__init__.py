"""The tables of the ARACH paper, arXiv 2603.11067."""
