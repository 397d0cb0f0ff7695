apiVersion: v2
name: makeway
description: A Kubernetes operator that makes room for the work that matters most
type: application
# `make manifests` copies both versions from pyproject.toml.
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0"
keywords: [preemption, scheduling, gpu, dra]
