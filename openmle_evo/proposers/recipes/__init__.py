"""Programs without a language model: sets of design decisions, rendered as short scripts."""
