"""Delimited text: finding its layout, and parsing it."""
