"""The stages `fit` and `predict`, and what they do with rows and targets."""
