# A patch, not a whole ConfigMap:
#   kubectl -n argocd patch configmap argocd-cm --type merge --patch-file argocd-cm.yaml
data:
  resource.customizations.health.deletionguard.io_DeletionGuard: &health |
    local status = obj.status or {}
    -- An older generation's verdict would fail the very sync that mends the guard.
    if status.observedGeneration ~= obj.metadata.generation then
      return { status = "Progressing", message = "Waiting for the DeletionGuard operator" }
    end

    local conditions = {}
    for _, condition in ipairs(status.conditions or {}) do
      conditions[condition.type] = condition
    end
    if conditions.Degraded and conditions.Degraded.status == "True" then
      return { status = "Degraded", message = conditions.Degraded.message }
    end
    if not conditions.Ready or conditions.Ready.status ~= "True" then
      return { status = "Progressing", message = "Waiting for the guard to become Ready" }
    end

    -- Neither a waiting deletion nor a missing target may hold up the later waves.
    local message = "Protected objects: " .. (status.protected or 0)
    local deletion = (status.deletions or {})[1]
    if deletion then
      message = deletion.object .. ": " .. deletion.message
    elseif conditions.TargetsFound and conditions.TargetsFound.status == "False" then
      message = conditions.TargetsFound.message
    end
    return { status = "Healthy", message = message }
  resource.customizations.health.deletionguard.io_ClusterDeletionGuard: *health
