"""Data files. Libraries split them into text, and what that text means is decided here."""
