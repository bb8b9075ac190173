"""What is minimised, and over what. A cost knows no posterior and no ambiguity set."""
