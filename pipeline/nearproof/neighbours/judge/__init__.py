"""Checks answers, writes the official result files, and scores them. Never imports a submission."""
