"""proa's ready components for Kubeflow Pipelines are in `proa.components`."""
