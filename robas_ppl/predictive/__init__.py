"""From draws to outcomes, scenarios and diagnostics."""
