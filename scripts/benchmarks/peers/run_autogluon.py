"""run_autogluon.py TABLE_FOLDER TARGET METRIC SECONDS SUBMISSION"""

import sys

import pandas as pd
from autogluon.tabular import TabularPredictor

folder, target, metric, seconds, submission = sys.argv[1:]
train, test = (pd.read_csv(f"{folder}/{name}.csv", index_col="row_id") for name in ("train", "test"))
problem, scorer = {
    "auc": ("binary", "roc_auc"),
    "logloss": ("multiclass", "log_loss"),
    "rmse": ("regression", "root_mean_squared_error"),
}[metric]
predictor = TabularPredictor(target, problem_type=problem, eval_metric=scorer)
predictor.fit(train, presets="best_quality", time_limit=int(seconds))
(predictor.predict(test) if metric == "rmse" else predictor.predict_proba(test)).to_csv(submission)
