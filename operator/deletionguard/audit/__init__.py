"""Holds what `audit` and `plan` know. Nothing here writes to a cluster.

`documents`, `manifests`, `files`, `render`, `helm` and `live` read, and `placement` makes inventories.
`data` says what could be lost, `routes` how, and `protection` what stops it. None of them does I/O.
`risks`, `weaknesses` and `stuck` make the audit's `report`, and `suggest` writes guards for it.
`removals`, `edits`, `blind_spots` and `harm` make a `plan`, on which `comparison` gives the verdict.
"""
