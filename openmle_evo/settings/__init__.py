"""What a search is told: budgets, machines, models and how moves are chosen."""
