"""What both models share: running chains, stopping, random numbers, summaries, saving."""
