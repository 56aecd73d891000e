"""Explanations of outliers, and the HTML report: one page that needs no network."""
