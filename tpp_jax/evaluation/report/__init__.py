"""The tables, plots and page that show an evaluation."""
