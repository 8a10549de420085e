import pytest

from openmle_gym.briefing.description import abridged

TASK, DATA = "# Overview\nPredict rain.\n", "# Data\nOne row a day.\n"


@pytest.mark.parametrize(
    "section",
    [
        "## Prizes\n### Best notebook\n####Total of $5\nWin the competition.\n",
        "## Timeline\nMay 1: final submission deadline.\n",
        "### Acknowledgments\nThanks.\n## Citation:\nDoe (2020).\n",
        "**Team rules**\nUp to five may enter the contest together.\n",
    ],
)
def test_sections_about_the_competition_are_cut(section):
    assert abridged(TASK + section + DATA) == TASK + DATA


@pytest.mark.parametrize(
    "section",
    [
        "## Timeline\nPatients were seen in May and again in June.\n",
        "## Eligibility\nOnly adults got a loan.\n",
        "## Citation counts\nThe competition's target.\n",
        "```python\n# Citation\nprint(1)\n```\n",
    ],
)
def test_sections_about_the_data_stay(section):
    assert abridged(TASK + section + DATA) == TASK + section + DATA


@pytest.mark.parametrize("heading", ["### File descriptions", "**Data fields**"])
def test_a_wrongly_nested_section_about_the_data_stays(heading):
    assert abridged(f"## Citation\nDoe.\n{heading}\nrain: mm") == f"{heading}\nrain: mm"
