"""HTML reports, each one file that works offline.

report.py chooses the page for a folder. run.py, ablation.py and tuning.py each compute one page's values
and render the Jinja template of the same name in templates/. base.py holds what they share.

To add a chart to a run's page:

1. In charts.py, write a function that builds a Plotly figure and returns `plot(figure, "its-id", height)`.
   The id must be unique on the page. Pass any text from data or a model through `label`, which escapes it.
2. In run.py, call it in `page`, and pass the result to `render` under a new name. The page is made from
   the journal alone, and a run under way may have no nodes and no result yet.
3. In templates/run.html, put `{{ that_name }}` where the chart goes.
4. Test it in tests/reports/test_report.py, and look at it with `openmle report RUN`.

A chart of the ensemble's predictions needs data that the search stores: add a field with a default to
`Diagnostics` in openmle_evo/ensemble/diagnostics.py, fill it in `diagnose`, and add the figure to
`charts.diagnostics`. The template already shows all that this returns.

For an ablation or a tuning, the function goes in ablation.py or tuning.py; the steps are the same.
"""
