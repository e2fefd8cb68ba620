"""The API: names, formats and typed models. No I/O."""
