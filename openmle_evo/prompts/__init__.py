"""From a move to a prompt, and from a reply to a program. Search and training share both."""
