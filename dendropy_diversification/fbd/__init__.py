"""The skyline fossilized birth–death model for stratigraphic ranges."""
