"""From draws and their calibration to outcomes, and to scenarios."""
