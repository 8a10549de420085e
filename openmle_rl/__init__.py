"""Better operators: traces, rewards, SFT and GRPO."""
