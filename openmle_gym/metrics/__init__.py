"""Metrics: the named ones in builtin.py, and the user's own in custom.py.

A user's own metric needs no change here: `--metric FILE.py:FUNCTION` loads it. To add a named metric:

1. In builtin.py, write its function and add a `Metric` to `METRICS`. `--metric` then accepts it.
2. Add a reference implementation to `REFERENCES` in tests/gym/metrics/test_scores.py.
3. List it in docs/tasks.md.

A metric for images or masks goes in cellwise.py and `ARRAY_METRICS`.

Check these too. They treat some metrics specially, and the rest get a default that may not suit yours:

- `is_one_sided` in task.py, if the score depends on which class is the positive class.
- `constants` in predictions/arrays.py, which must yield its best constant guess, the zero of skill.
- `distances` in predictions/agreement.py, if errors should not be squared when fits are compared.
- `_check_metric` in loading/output_spec.py and `read_submission` in predictions/submission.py, if it takes
  only some values, as rmsle does.
- openmle_evo/ensemble/calibration.py, if a blend should be calibrated for it.
- decision_rules.py, if it takes labels and no threshold or class weight can improve it.
- openmle_evo/proposers/recipes/, to give it a loss.
"""
