"""The default settings against the usual rivals, on 24 real series of demand."""
