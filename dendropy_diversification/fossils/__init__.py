"""Tables of fossils as a checked record, and the geological time scale."""
