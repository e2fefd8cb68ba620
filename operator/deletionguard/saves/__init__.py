"""Saves a claim's data, keeps it, and erases it when its time is up."""
