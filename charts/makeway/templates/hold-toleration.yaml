{{- if .Values.admissionPolicy.enabled }}
# Optional. A pod that tolerates the hold can take the room that was freed for another, so this
# refuses such a toleration, and the one that tolerates everything, from all but the operator.
# To exempt a namespace, label it makeway.dev/may-tolerate-hold=true.
# holdKey must match the operator's --hold-taint-key.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: makeway-hold-toleration
  labels:
    {{- include "makeway.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE, UPDATE]}
  matchConditions:
  - name: not-the-operator
    expression: request.userInfo.username != "system:serviceaccount:{{ .Release.Namespace }}:makeway"
  - name: not-a-static-pod
    expression: '!("system:nodes" in request.userInfo.?groups.orValue([]))'
  # The requester is checked too, since a tenant can write any owner reference.
  - name: not-a-daemon-set-pod
    expression: >-
      !(request.userInfo.username in [
          "system:serviceaccount:kube-system:daemon-set-controller",
          "system:kube-controller-manager"]
        && object.metadata.?ownerReferences.orValue([]).exists(o, o.kind == "DaemonSet"))
  variables:
  - name: holdKey
    expression: '"{{ include "makeway.holdKey" . }}"'
  - name: earlier
    expression: 'oldObject == null ? [] : oldObject.spec.?tolerations.orValue([])'
  validations:
  - expression: >-
      object.spec.?tolerations.orValue([]).all(t,
        !(t.?key.orValue("") in ["", variables.holdKey])
        || !(t.?effect.orValue("") in ["", "NoSchedule"])
        || t in variables.earlier)
    messageExpression: >-
      "only makeway may let a pod tolerate the taint " + variables.holdKey
      + "; name the other taints that it should tolerate by their keys"
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: makeway-hold-toleration
  labels:
    {{- include "makeway.labels" . | nindent 4 }}
spec:
  policyName: makeway-hold-toleration
  validationActions: {{ toJson .Values.admissionPolicy.validationActions }}  # [Warn, Audit] shows first whom it would refuse
  matchResources:
    namespaceSelector:
      matchExpressions:
      - key: kubernetes.io/metadata.name
        operator: NotIn
        values: {{ append (.Values.admissionPolicy.exemptNamespaces | default list) .Release.Namespace | uniq | toJson }}
      - {key: makeway.dev/may-tolerate-hold, operator: NotIn, values: ["true"]}
{{- end }}
