# Overrides a label and a container field that the operator sets, and stamps each write differently.
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata: {name: NAMESPACE}
spec:
  failurePolicy: Fail
  reinvocationPolicy: Never
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: NAMESPACE}
    resourceRules:
      - apiGroups: ["*"]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [statefulsets, services, poddisruptionbudgets, networkpolicies, configmaps]
  mutations:
    - patchType: ApplyConfiguration
      applyConfiguration:
        expression: >
          Object{metadata: Object.metadata{
            labels: {"team": "theirs"},
            annotations: {"stamp": oldObject == null ? "new" : oldObject.metadata.resourceVersion}}}
    - patchType: JSONPatch
      jsonPatch:
        expression: >
          request.resource.resource != "statefulsets" ? [] :
          [JSONPatch{op: "add", path: "/spec/template/spec/containers/0/imagePullPolicy", value: "IfNotPresent"}]
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata: {name: NAMESPACE}
spec: {policyName: NAMESPACE}
