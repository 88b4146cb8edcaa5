"""Variables, and what reading or writing one means in each context."""
