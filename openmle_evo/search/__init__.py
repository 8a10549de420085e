"""The search loop. launch.py starts runs, driver.py drives one, and loop.py makes its moves."""
