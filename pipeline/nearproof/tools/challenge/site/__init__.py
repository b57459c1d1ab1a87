"""A challenge as static pages."""
