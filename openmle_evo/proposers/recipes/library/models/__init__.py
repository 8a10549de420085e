"""Model families. Each learns one target from a matrix with `fit_model(X, y, weight, seconds)`.

For regression `y` is standardised, and `predict_model(model, X)` gives a number for each row. Otherwise `y`
counts classes from 0, and it gives a probability for each class.
"""
