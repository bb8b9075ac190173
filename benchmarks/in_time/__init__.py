"""Real series in their own order, decided period by period, against forecasters."""
