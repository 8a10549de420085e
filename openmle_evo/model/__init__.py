"""Everything between a move and a program when a language model is the proposer."""
