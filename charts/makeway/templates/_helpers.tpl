{{- define "makeway.labels" -}}
{{ include "makeway.labelsWith" (list . dict) }}
{{- end }}

{{/* The same with more, which outrank commonLabels. Takes a list: the context and those labels. */}}
{{- define "makeway.labelsWith" -}}
{{- $common := (first .).Values.commonLabels | default dict -}}
{{ merge (dict "app.kubernetes.io/name" "makeway") (last . | default dict) $common | toYaml }}
{{- end }}

{{- define "makeway.image" -}}
{{- $image := .Values.image -}}
{{ $image.repository }}:{{ $image.tag | default .Chart.AppVersion }}
{{- with $image.digest }}@{{ . }}{{ end }}
{{- end }}

{{- define "makeway.holdKey" -}}
{{ get (.Values.flags | default dict) "hold-taint-key" | default "makeway.dev/hold" }}
{{- end }}

{{/* A map of flags as list items. toJson keeps a large number from being printed as 1e+06. */}}
{{- define "makeway.flags" -}}
{{- range $name, $value := . }}
{{- range kindIs "slice" $value | ternary $value (list $value) }}
{{- if kindIs "string" . }}
- {{ printf "--%s=%s" $name . | quote }}
{{- else if eq (toJson .) "true" }}
- --{{ $name }}
{{- else if not (has (toJson .) (list "false" "null")) }}
- --{{ $name }}={{ toJson . }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{/* What the operator's pods and the cleanup Job's have in common. */}}
{{- define "makeway.podSpec" -}}
enableServiceLinks: false  # they would add MAKEWAY_* variables
{{- $fields := pick .Values "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
{{- range $field, $value := set $fields "securityContext" .Values.podSecurityContext }}
{{- if $value }}
{{ dict $field $value | toYaml }}
{{- end }}
{{- end }}
{{- if .Values.hostNetwork }}
hostNetwork: true
dnsPolicy: ClusterFirstWithHostNet
{{- end }}
volumes:
- name: tmp  # the webhook's key is copied here from its Secret
  emptyDir: {medium: Memory, sizeLimit: 16Mi}
{{- with .Values.extraVolumes }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- define "makeway.container" -}}
image: {{ include "makeway.image" . }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- range $field, $value := set (pick .Values "resources" "securityContext") "env" .Values.extraEnv }}
{{- if $value }}
{{ dict $field $value | toYaml }}
{{- end }}
{{- end }}
volumeMounts:
- {name: tmp, mountPath: /tmp}
{{- with .Values.extraVolumeMounts }}
{{ toYaml . }}
{{- end }}
{{- end }}
