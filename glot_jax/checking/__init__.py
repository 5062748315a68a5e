"""`glot check`: correctness and speed on this machine's devices, with no download and no data."""
