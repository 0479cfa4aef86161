"""Update rules, step sizes and feedback models."""
