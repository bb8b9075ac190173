"""The NPL-MMD posterior bootstrap."""
