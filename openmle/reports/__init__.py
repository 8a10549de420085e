"""Results for people, as text and as HTML pages."""
