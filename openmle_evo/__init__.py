"""What to try next: the journal, operators, proposers, search loop and ensemble."""
