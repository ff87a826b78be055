apiVersion: v2
name: dragonfly-operator
description: Keeps each Dragonfly's Service on the one pod that holds its data
type: application
version: 0.1.0
appVersion: 0.1.0
# Older API servers would hold stored objects to the CRD's new rules, and so lock them.
kubeVersion: ">=1.30.0-0"
