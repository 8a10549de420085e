"""Train a language model to make a search's moves.

data/ turns runs into examples, rollouts/ runs and rewards a model's programs, trainers/ holds SFT and GRPO,
and evaluation/ compares models. cycle.py repeats them all.
"""
