"""Which tokens and layers a prediction drew on."""
