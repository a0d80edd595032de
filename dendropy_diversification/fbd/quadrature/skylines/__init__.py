"""Moves of the skylines and pulses, steered by a likelihood that costs next to nothing."""
