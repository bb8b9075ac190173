"""The default settings against the usual rivals, on real series of demand."""
