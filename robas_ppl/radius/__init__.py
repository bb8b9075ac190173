"""Rules that choose the radius of an ambiguity set."""
