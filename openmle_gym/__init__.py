"""The Gym loads a task, runs a program on it in a sandbox, and scores the predictions.

- loading/ turns the user's files into a `Dataset`, reading them with tables/.
- splits.py divides its labelled rows into folds and sealed rows.
- evaluation/ runs a program on each fold in a sandbox/, and reads its predictions/.
- metrics/ scores them.
- inference/ predicts new rows after a search, and env.py is the Gymnasium environment.

To add a metric, see metrics/__init__.py. To add a sandbox backend, see sandbox/__init__.py.
"""
