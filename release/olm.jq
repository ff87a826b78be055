# The objects of install.yaml in, a ClusterServiceVersion out.
def one($kind; $suffix): first(.[] | select(.kind == $kind and (.metadata.name | endswith($suffix))));

one("Deployment"; "") as $deployment
| $deployment.spec.template.spec.serviceAccountName as $serviceAccountName
| {
  apiVersion: "operators.coreos.com/v1alpha1",
  kind: "ClusterServiceVersion",
  metadata: {
    name: "dragonfly-operator.v\($version)",
    labels: ($arches | split(" ") | map({"operatorframework.io/arch.\(.)": "supported"}) | add),
    annotations: {"alm-examples": ($examples | tojson), categories: "Database", containerImage: $deployment.spec.template.spec.containers[0].image}
  },
  spec: {
    $version,
    displayName: "Dragonfly operator",
    description: "Keeps each Dragonfly's Service on the one pod that holds its data. An independent project, not affiliated with DragonflyDB.",
    provider: {name: "dragonfly-operator"},
    minKubeVersion: "1.30.0",
    installModes: [("OwnNamespace", "SingleNamespace", "MultiNamespace", "AllNamespaces") | {type: ., supported: (. == "AllNamespaces")}],
    customresourcedefinitions: {
      owned: [.[] | select(.kind == "CustomResourceDefinition") | {name: .metadata.name, kind: .spec.names.kind, version: .spec.versions[0].name}]
    },
    install: {
      strategy: "deployment",
      spec: {
        clusterPermissions: [{$serviceAccountName, rules: one("ClusterRole"; "-instances").rules}],
        permissions: [{$serviceAccountName, rules: one("Role"; "-lease").rules}],
        deployments: [{name: $deployment.metadata.name, spec: $deployment.spec}]
      }
    }
  }
}
