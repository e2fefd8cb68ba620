#!/usr/bin/env bash
# Runs `plan`, puts its result in the job's summary and in one comment, and exits as `plan` did.
set -euo pipefail

comment=$(mktemp)
# One comment for each folder, so that a workflow can plan several.
marker="<!-- deletionguard plan $(printf %s "$FOLDER" | sha256sum | cut -c1-12) -->"
flags=("--base=$BASE" "--path=$FOLDER" "--fail-on=$FAIL_ON" --output=markdown)
if [ "$FETCH" = true ]; then flags+=(--fetch); fi
# LABELS is a JSON list of names. Only an ID is taken from it.
while read -r id; do
  flags+=("--accept=$id")
done < <(grep -oiE '"deletionguard-accept: ?[0-9a-f]{8}"' <<<"$LABELS" | grep -oiE '[0-9a-f]{8}')

# -P keeps the checkout off Python's path.
status=0
plan=$(PYTHONPATH="$GITHUB_ACTION_PATH/../../../operator" "$PYTHON" -P -m deletionguard plan "${flags[@]}") || status=$?
# An earlier "deletes nothing" must not stand when this run gave no answer.
printf '%s\n\n%s\n' "$marker" "${plan:-**DeletionGuard could not check this change.** The log of the job says why.}" >"$comment"
labels=$(grep -xE '`Deletionguard-Accept: [0-9a-f,]+`' <<<"$plan" | grep -oE '[0-9a-f]{8}' |
  sed -n '1,20s/.*/`deletionguard-accept:&`/p' | paste -sd ' ') || true
if [ -n "$labels" ]; then printf '\nA label on this pull request also accepts a finding: %s\n' "$labels" >>"$comment"; fi
cat "$comment" >>"$GITHUB_STEP_SUMMARY"

post() {
  local issues="repos/$GITHUB_REPOSITORY/issues" ids
  # Anyone can write the marker, so only a bot's comment is taken for ours.
  ids=$(gh api --paginate "$issues/$PULL_REQUEST/comments" \
    --jq ".[] | select(.user.type == \"Bot\" and (.body | startswith(\"$marker\"))) | .id") || return
  if [ -n "$ids" ]; then
    gh api --silent --method PATCH "$issues/comments/${ids%%$'\n'*}" --field "body=@$comment"
  else
    gh api --silent --method POST "$issues/$PULL_REQUEST/comments" --field "body=@$comment"
  fi
}

if [ -n "$PULL_REQUEST" ]; then
  post || echo "::warning::The plan is only in the job's summary, since this token cannot comment. A fork's cannot."
fi
exit "$status"
