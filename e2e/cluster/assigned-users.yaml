# A stand-in for OpenShift's restricted-v2: it gives each pod an arbitrary user in group 0, and
# refuses a pod of Weir's that names its own.
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata: {name: assigned-users}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
  matchConditions:
    - {name: names-no-user, expression: "!object.spec.?securityContext.?runAsUser.hasValue()"}
  reinvocationPolicy: Never
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: |
          [JSONPatch{op: "add", path: "/spec/securityContext/runAsUser", value: 1000650000}] +
          (has(object.spec.securityContext.runAsGroup) ? [] :
            [JSONPatch{op: "add", path: "/spec/securityContext/runAsGroup", value: 0}]) +
          (has(object.spec.securityContext.fsGroup) ? [] :
            [JSONPatch{op: "add", path: "/spec/securityContext/fsGroup", value: 1000650000}])
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata: {name: assigned-users}
spec: {policyName: assigned-users}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: assigned-users}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
  matchConditions:
    - name: is-of-weir
      expression: |
        object.metadata.?labels["app.kubernetes.io/managed-by"].orValue("") == "weir" ||
        object.metadata.?labels["app.kubernetes.io/name"].orValue("").startsWith("weir-")
  validations:
    - message: runAsUser and fsGroup must be 1000650000, the namespace's range
      expression: |
        object.spec.securityContext.runAsUser == 1000650000 &&
        object.spec.securityContext.fsGroup == 1000650000 &&
        (object.spec.containers + object.spec.?initContainers.orValue([])).all(container,
          !container.?securityContext.?runAsUser.hasValue())
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: assigned-users}
spec: {policyName: assigned-users, validationActions: [Deny]}
