"""Saves, keeps, restores and erases data.

Each function reads the present state and takes the next steps, so it can be cut off after any write
and run again. What it is about to do is in the record before it does it.
"""
