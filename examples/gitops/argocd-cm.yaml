# Argo CD's health check for a Dragonfly and a DragonflyCluster. Merge it into your own argocd-cm:
#   kubectl -n argocd patch configmap argocd-cm --patch-file argocd-cm.yaml
data:
  resource.customizations.health.dragonflydb.io_Dragonfly: &check |
    local status = obj.status or {}
    if status.observedGeneration ~= obj.metadata.generation then
      return {status = "Progressing", message = "The operator has not seen this spec yet."}
    end
    local conditions = {}
    for _, condition in ipairs(status.conditions or {}) do
      conditions[condition.type] = condition
    end
    local applied, ready = conditions.SpecApplied or {}, conditions.Ready or {}
    if applied.status == "False" then
      return {status = "Degraded", message = applied.message}
    end
    if applied.status == "True" and ready.status == "True" then
      return {status = "Healthy", message = ready.message}
    end
    return {status = "Progressing", message = ready.message}
  resource.customizations.health.dragonflydb.io_DragonflyCluster: *check
