"""Which tokens and layers an answer drew on."""
