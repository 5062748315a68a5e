"""Our own heads and defaults, beside logistic regression, SetFit and fine-tuning."""
