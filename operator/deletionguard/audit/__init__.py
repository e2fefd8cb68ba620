"""What `audit` and `plan` know. Nothing here writes to a cluster.

Reading: `documents` and `manifests` (bytes to objects), `files`, `helm`, `live`. All end in an `Inventory`.
Shared rules, without I/O: `data` (what could be lost), `routes` (how), `protection` (what stops it).
Answers: `risks`, `weaknesses` and `stuck` make the audit's `report`; `suggest` mends it; `plan` compares.
"""
