"""The admission webhooks, their registration and their certificate. Every replica serves them."""
