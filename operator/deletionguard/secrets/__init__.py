"""Keeps a claim's Secrets with its data, and gives them back with it."""
