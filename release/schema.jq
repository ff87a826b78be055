# A CRD in, a JSON schema out. Like kubectl, it refuses a field that the API server would drop.
. as $crd
| .spec.versions[0] as $version
| $version.schema.openAPIV3Schema
| walk(
    if type != "object" then .
    elif .["x-kubernetes-int-or-string"] == true then del(.anyOf) | .type = ["string", "number"]
    elif .type == "object" and has("properties") and .["x-kubernetes-preserve-unknown-fields"] != true then .additionalProperties = false
    else . end)
| .properties += {apiVersion: {const: "\($crd.spec.group)/\($version.name)"}, kind: {const: $crd.spec.names.kind}, metadata: {type: "object"}}
| {"$schema": "http://json-schema.org/draft-07/schema#"} + .
