"""The ValidatingAdmissionPolicies: the rules that must hold while the operator is down.

An authorizer call costs 350,000, of 1,000,000 for an expression and 10,000,000 for a policy. So each
target and each gate has a validation of its own, and targets and gates have a policy each.

None takes a parameter: an API server stops following ConfigMap parameters for good once their last
binding has been deleted, which is what an uninstall does.
"""

from deletionguard.install.policies import actions, finalizers, guards, stored

POLICIES = (
    stored.SECRETS,
    stored.VOLUMES,
    stored.CONTENTS,
    stored.GUARD_SPECS,
    finalizers.FINALIZERS,
    guards.TARGETS,
    guards.GATES,
    guards.KEEP_SECRETS,
    actions.ACTIONS,
    stored.RECORDS,
)
