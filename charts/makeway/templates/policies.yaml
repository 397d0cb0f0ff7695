{{- /*
Helm looks up every kind before it creates anything, so the install that brings the CRDs cannot
hold policies as ordinary objects. There they are hooks, marked as this release's, and the next
upgrade adopts them. Helm does not track hooks, so until then a second hook does their deleting:
it replaces the policy with a copy in DryRun, which Helm then removes.

With no cluster to ask, as under `helm template` and Argo CD, they are always ordinary objects.
*/}}
{{- $served := .Capabilities.APIVersions.Has "makeway.dev/v1alpha1" }}
{{- $asHooks := and (not $served) (lookup "v1" "Namespace" "" "kube-system") }}
{{- $owner := dict "meta.helm.sh/release-name" .Release.Name "meta.helm.sh/release-namespace" .Release.Namespace }}
{{- $deletions := list }}

{{- range $family := list "preemption" "taint" "placement" }}
{{- $policies := get ($.Values.policies | default dict) $family | default dict }}
{{- $kind := printf "%sPolicy" (title $family) }}

{{- range $name, $spec := $policies }}
{{- if kindIs "map" $spec }}
---
apiVersion: makeway.dev/v1alpha1
kind: {{ $kind }}
metadata:
  name: {{ quote $name }}
  labels:
    {{- include "makeway.labelsWith" (list $ (dict "app.kubernetes.io/managed-by" $.Release.Service)) | nindent 4 }}
  {{- if $asHooks }}
  {{- $deletions = append $deletions (dict "kind" $kind "name" $name "spec" $spec "when" "pre-delete") }}
  annotations:
    helm.sh/hook: post-install,post-rollback
    {{- toYaml $owner | nindent 4 }}
  {{- end }}
spec:
  {{- toYaml $spec | nindent 2 }}
{{- end }}
{{- end }}

{{- if and $served $.Release.IsUpgrade }}
{{- range (lookup "makeway.dev/v1alpha1" $kind "" "").items }}
{{- $marks := .metadata.annotations | default dict }}
{{- $ours := deepEqual $owner (pick $marks "meta.helm.sh/release-name" "meta.helm.sh/release-namespace") }}
{{- if and $ours (hasKey $marks "helm.sh/hook") (not (kindIs "map" (get $policies .metadata.name))) }}
{{- $deletions = append $deletions (dict "kind" $kind "name" .metadata.name "spec" .spec "when" "post-upgrade") }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- range $deletions }}
---
apiVersion: makeway.dev/v1alpha1
kind: {{ .kind }}
metadata:
  name: {{ quote .name }}
  annotations:
    helm.sh/hook: {{ .when }}
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  {{- set (deepCopy .spec) "mode" "DryRun" | toYaml | nindent 2 }}
{{- end }}
