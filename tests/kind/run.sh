#!/usr/bin/env bash
# The body of `make e2e-kind`: a new kind cluster, the shipped manifests, the end-to-end tests.
# The cluster gets a kubeconfig of its own, so the user's is neither read nor changed.
set -euo pipefail

tools=$("$PYTHON" -m makeway.sandbox.binaries kubernetes-kind==0.31.0 kubernetes-client==1.34.3)
scratch=$(mktemp -d)
cluster=makeway-e2e-$$
export PATH="$tools:$PATH" KUBECONFIG="$scratch/kubeconfig"

finish() {
    if (($?)); then
        kubectl --namespace makeway logs --selector app.kubernetes.io/name=makeway --tail 200 || true
    fi
    kind delete cluster --name "$cluster"
    rm -rf "$scratch"
}
trap finish EXIT

kind create cluster --name "$cluster" --image "$KIND_NODE_IMAGE" --wait 5m
kind load docker-image --name "$cluster" "$IMAGE"
kubectl apply -f crds -f manifests
kubectl --namespace makeway set image deployment/makeway "makeway=$IMAGE"
kubectl --namespace makeway rollout status deployment/makeway --timeout 5m
"$PYTHON" -m pytest tests/e2e --e2e-kubeconfig "$KUBECONFIG" -rs "$@"
