import pytest

from openmle_evo.search.static_checks import inspect, signature


def test_comments_and_layout_do_not_make_a_new_program():
    assert inspect('"""Plan."""\nx = f(1,\n  2)  # one').digest == inspect("x=f(1, 2)").digest
    assert inspect("x = f(1, 2)").digest != inspect("x = f(1, 3)").digest


@pytest.mark.parametrize(
    ("code", "family"),
    [
        ("# XGBoost is best\nimport xgboost\nfrom sklearn.svm import SVC as Model\nModel()", "svm"),
        (
            "import lightgbm as l\nfrom sklearn import linear_model\nl.train()\nlinear_model.Ridge()",
            "lightgbm+linear",
        ),
        ("import sklearn.ensemble\nsklearn.ensemble.ExtraTreesClassifier()", "forest"),
        ("import lightgbm, scipy.linalg as la\nlightgbm.train()\nla.cho_solve()", "lightgbm+kernel"),
        ("print('RandomForestClassifier')", "other"),
    ],
)
def test_the_family_is_what_the_program_calls(code, family):
    assert inspect(code).family == family


@pytest.mark.parametrize(
    "code", ["def f(:", "return 1", "x = '\0'", "(" * 500 + ")" * 500, "1" + "+1" * 100_000], ids=range(5)
)
def test_what_cannot_compile_is_an_error(code):
    assert "Error" in inspect(code).error


def test_equal_failures_share_a_signature():
    one, other = (f"Traceback\n  line {n}\nValueError: got {n} rows\nmore advice" for n in (3, 41))
    assert signature("error", one) == signature("error", other) == "ValueError: got N rows"
