"""scikit-learn's face on the library, and no more."""
