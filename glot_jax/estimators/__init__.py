"""scikit-learn's face on the library: the estimators, with prediction, explanation, saving and export."""
