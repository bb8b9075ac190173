"""What each part of the default is worth: the same decisions, with one part turned off."""
