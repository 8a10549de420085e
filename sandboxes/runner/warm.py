"""Import and warm up the libraries once, before any fork. Nothing here may start OpenMP or CUDA."""

import importlib
import sys
from contextlib import suppress

SCIKIT_LEARN = (
    "calibration compose decomposition ensemble feature_extraction.text feature_selection impute "
    "linear_model metrics model_selection naive_bayes neighbors neural_network pipeline preprocessing svm"
)
MODULES = {
    "numpy": ["numpy", "numpy.random"],
    "pandas": ["pandas", "openmle_stages"],
    "scipy": ["scipy.sparse", "scipy.special", "scipy.stats"],
    "scikit-learn": [f"sklearn.{name}" for name in SCIKIT_LEARN.split()],
    "lightgbm": ["lightgbm"],
    "torch": ["torch"],
}
# These calls import modules or look things up on first use, which would cost each program 20 ms.
WARM_UP = """
import io, pandas
table = pandas.read_csv(io.StringIO("a,b,c\\n1,0.5,x\\n2,,y\\n3,1.5,x\\n"))
pandas.get_dummies(table.drop(columns="a")).assign(c=table["c"]).to_csv(io.StringIO(), index=False)

import joblib, sklearn
from sklearn import compose, impute, linear_model, pipeline, preprocessing
numbers = pipeline.make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler())
columns = compose.make_column_transformer((numbers, ["b"]), (preprocessing.OneHotEncoder(), ["c"]))
pipeline.make_pipeline(columns, linear_model.Ridge()).fit(table, table["a"]).predict(table)
joblib.cpu_count(only_physical_cores=True)
sklearn.utils.parallel._get_threadpool_controller()

import pyarrow, pyarrow.ipc
pyarrow.table({"a": [1], "b": [0.5], "c": ["x"]}).to_pandas(use_threads=False).iloc[[0]].reset_index()
"""


def warm(torch: bool) -> set[str]:
    """Import the libraries, and return the names of those that will not load.

    Torch doubles the cost of every fork, so it is imported only where programs are likely to use it.
    """
    broken = set()
    for library, modules in MODULES.items():
        try:
            for module in modules if torch or library != "torch" else ():
                importlib.import_module(module)
        except Exception:
            broken.add(library)
    with suppress(Exception):  # It only saves time, and a user's libraries may be missing or differ.
        exec(WARM_UP, {})
        if torch:  # The first optimiser imports this, which takes a second.
            importlib.import_module("torch._dynamo")
    return broken


def reseed() -> None:
    """Reseed NumPy and torch, which would repeat the parent's state. The fork reseeds Python's own."""
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    if "torch" in sys.modules:
        sys.modules["torch"].default_generator.seed()
