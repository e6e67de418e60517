# Three replicas that are Ready for office hours, and none after them until a request comes.
apiVersion: weir.dev/v1alpha1
kind: Model
metadata:
  name: office-hours
spec:
  source: hf://HuggingFaceTB/SmolLM2-135M-Instruct
  resources:
    requests: {cpu: 500m, memory: 1Gi}
  autoscaling:
    minReplicas: 0
    maxReplicas: 8
    objective: {timeToFirstToken: 5s}
    schedules:
      - days: [Mon, Tue, Wed, Thu, Fri]
        start: "09:00"
        end: "17:00"
        timeZone: Europe/Berlin
        minReplicas: 3
