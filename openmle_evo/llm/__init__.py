"""Talk to a language model: requests, retries, context limits and spending caps. Start at chat.py."""
