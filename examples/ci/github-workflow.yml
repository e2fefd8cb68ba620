# Save as .github/workflows/plan.yml, and put in the repository and the commit from which you take DeletionGuard.
name: Plan

on:
  pull_request: # A label such as deletionguard-accept:3fa9c01e accepts that finding.
    types: [opened, reopened, synchronize, labeled, unlabeled]

permissions:
  contents: read
  pull-requests: write

concurrency: # An older run must not overwrite the comment of a newer one.
  group: plan-${{ github.event.pull_request.number }}
  cancel-in-progress: true

jobs:
  plan:
    runs-on: ubuntu-24.04 # It has Helm, kustomize and gh.
    steps:
      - uses: actions/checkout@v4
        with: {fetch-depth: 0, persist-credentials: false}
      - uses: OWNER/deletionguard/.github/actions/plan@COMMIT
