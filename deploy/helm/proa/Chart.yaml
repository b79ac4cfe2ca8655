apiVersion: v2
name: proa
description: Runs Katib's Experiments on Kubernetes
type: application
version: 0.1.0
appVersion: 0.1.0
# Webhooks with match conditions, and native sidecars.
kubeVersion: ">=1.30.0-0"
