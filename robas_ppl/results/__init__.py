"""The schema, words, files and tables of results. Nothing here simulates or solves."""
