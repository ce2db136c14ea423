"""The methods that a recipe can name, and the estimators that scikit-learn lacks."""
