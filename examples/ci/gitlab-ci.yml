# Add to .gitlab-ci.yml, and put in the repository and the commit from which you take DeletionGuard.
# The merge request links to the plan. To accept a finding by a label such as deletionguard-accept:3fa9c01e,
# add the label and run a new pipeline.
deletionguard-plan:
  image: condaforge/miniforge3
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  variables:
    GIT_DEPTH: "0"
    DELETIONGUARD: git+https://git.example.com/deletionguard.git@COMMIT
  script:
    - conda create --quiet --yes --prefix /opt/plan python=3.11 pip git kustomize kubernetes-helm
    - export PATH="/opt/plan/bin:$PATH"
    - (cd / && pip install --quiet "$DELETIONGUARD")
    - accept=$(echo "$CI_MERGE_REQUEST_LABELS" | tr , '\n' | sed -n 's/^deletionguard-accept:\([0-9a-f]\{8\}\)$/\1/p')
    - status=0
    - plan=$(deletionguard plan --base "$CI_MERGE_REQUEST_DIFF_BASE_SHA" --accept "$accept" -o markdown) || status=$?
    - rm -f deletionguard-plan.md && echo "$plan" | tee deletionguard-plan.md
    - exit $status
  artifacts:
    when: always
    expose_as: DeletionGuard plan
    paths: [deletionguard-plan.md]
