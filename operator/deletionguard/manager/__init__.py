"""The operator process: Kopf, the replica, the leader, and the webhook's server and rules.

It only wires the other packages together.
"""
