"""Which run starts when."""
