"""The code that recipes' programs are made of. The linker reads it as text; only tests import it.

stages/ has `fit` and `predict`, features/ turns rows into a matrix, and each module of models/ has a
`fit_model` and a `predict_model`. Those for time series have a `fit_forecaster` and a `forecast` instead.
A program is one namespace, so other top-level names must be unique.

- An upper-case name is a constant. Its value here is a stand-in for the one that script.py gives it.
- A condition on constants alone is decided when the program is rendered, and the other branch is left out.
  Put comments on a branch inside it.
- `weight`, `goal` and the other names that `tables.omitted` lists vanish from programs that have no use
  for them. Pass them as arguments, and put any other use under a condition.
- A class or a lower-case variable is linked as a function is.
- Type annotations are left out.
"""
