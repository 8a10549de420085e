"""run_flaml.py TABLE_FOLDER TARGET METRIC SECONDS SUBMISSION"""

import sys

import pandas as pd
from flaml import AutoML

folder, target, metric, seconds, submission = sys.argv[1:]
train, test = (pd.read_csv(f"{folder}/{name}.csv", index_col="row_id") for name in ("train", "test"))
model = AutoML()
model.fit(
    train.drop(columns=target),
    train[target],
    task="regression" if metric == "rmse" else "classification",
    metric={"auc": "roc_auc", "logloss": "log_loss", "rmse": "rmse"}[metric],
    time_budget=int(seconds),
    seed=0,
    verbose=1,
)
if metric == "rmse":
    pd.DataFrame({target: model.predict(test)}, test.index).to_csv(submission)
else:
    pd.DataFrame(model.predict_proba(test), test.index, model.classes_).to_csv(submission)
