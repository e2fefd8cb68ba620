"""Gives saved data back: to a claim that is created again, or on request."""
