"""Writes a search entry in the form that its challenge accepts."""
