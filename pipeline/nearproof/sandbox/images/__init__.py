"""Builds the images that stages run in. It starts no stage."""
