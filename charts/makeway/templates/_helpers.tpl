{{- define "makeway.labels" -}}
{{ merge (dict "app.kubernetes.io/name" "makeway") .Values.commonLabels | toYaml }}
{{- end }}

{{/* The same with more. Takes a list: the context and the further labels. */}}
{{- define "makeway.labelsWith" -}}
{{ merge (include "makeway.labels" (first .) | fromYaml) (last . | default dict) | toYaml }}
{{- end }}

{{- define "makeway.image" -}}
{{- $image := .Values.image -}}
{{ $image.repository }}:{{ $image.tag | default .Chart.AppVersion }}
{{- with $image.digest }}@{{ . }}{{ end }}
{{- end }}

{{- define "makeway.holdKey" -}}
{{ get .Values.flags "hold-taint-key" | default "makeway.dev/hold" }}
{{- end }}

{{/* .Values.flags as list items. toJson keeps a large number from being printed as 1e+06. */}}
{{- define "makeway.flags" -}}
{{- range $name, $value := .Values.flags }}
{{- range kindIs "slice" $value | ternary $value (list $value) }}
{{- if kindIs "string" . }}
- {{ printf "--%s=%s" $name . | quote }}
{{- else if not (kindIs "bool" .) }}
- --{{ $name }}={{ toJson . }}
{{- else if . }}
- --{{ $name }}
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
