"""The gates. Each is one model in `api.gates` and one module here, of the same name, with a `KIND`."""
