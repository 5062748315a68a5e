"""What the papers' pages share: tables, plots and the published figures."""
