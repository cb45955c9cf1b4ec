"""Jinja templates, one folder a target."""
