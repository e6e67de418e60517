#!/usr/bin/env bash
# The main job on a throwaway cluster: install Weir, serve a real model, and watch its
# fleet keep an objective while traffic rises and falls. The cluster is the embedded one where
# that can run, and otherwise kind. Either way it has its own kubeconfig, and yours is not read.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=scripts/demo-lib.sh
source "$(dirname "$0")/demo-lib.sh"
cd "$ROOT"

readonly CLUSTER=e2e/cluster/cluster.sh KIND_NAME=weir-demo-$$ PORT=${PORT:-18000}
readonly GATEWAY=http://weir-gateway.weir-system:8000 DEADLINE=5s PROMPT_TOKENS=32 OUTPUT_TOKENS=8
readonly IMAGES=(weir weir-engine)
export CLUSTER_DIR=$WORK/cluster KUBECONFIG=$WORK/kubeconfig
unset REGISTRY TAG CLUSTER_TYPE CLUSTER_USERS

# Run a command where the cluster can be reached.
inside() { "${enter[@]}" "$@"; }

# Each way to get a cluster sets `enter`, `stop_cluster`, and the model's `source`.
start_embedded_cluster() {
  local image
  enter=("$CLUSTER" exec)
  stop_cluster() { "$CLUSTER" down; }
  source=pvc://models/${MODEL#*/}

  step "Building Weir and fetching the model"
  scripts/install.sh clients chat-model
  build_binaries
  step "Starting the embedded cluster"
  "$CLUSTER" up
  scripts/images.sh "$BINARIES" "$WORK" "${IMAGES[@]}"
  for image in "${IMAGES[@]}"; do "$CLUSTER" load "$WORK/$image.tar" >/dev/null; done
  e2e/host-claim.sh default models "$WEIR_CACHE/models" | inside kubectl apply -f -
}

start_kind() {
  local image
  enter=(env)
  stop_cluster() { kind delete cluster --name "$KIND_NAME"; }
  source=hf://$MODEL

  step "Building the images"
  for image in "${IMAGES[@]}"; do
    docker build --file Containerfile --target "$image" --tag "$(image_name "$image")" .
  done
  step "Starting a kind cluster"
  kind create cluster --name "$KIND_NAME" --kubeconfig "$KUBECONFIG" --wait 5m
  for image in "${IMAGES[@]}"; do kind load docker-image --name "$KIND_NAME" "$(image_name "$image")"; done
}

start_cluster() {
  local program missing=""
  if "$CLUSTER" check; then
    start_embedded_cluster
    return
  fi
  for program in docker kind kubectl helm python3 curl; do have "$program" || missing+=" $program"; done
  if have docker && ! docker info >/dev/null 2>&1; then missing+=" (and start Docker's daemon)"; fi
  [[ -z $missing ]] || die "to use kind instead, install:$missing
Or run \`make demo-local\`, which needs no cluster and no root."
  start_kind
}

# The cluster is about to be deleted, so show now what went wrong in namespace $1.
explain() {
  inside kubectl get pods,events,models --namespace "$1" >&2
  inside kubectl logs --namespace "$1" --selector "!run" --all-containers --prefix >&2
  exit 1
}

apply_model() {
  cat >"$WORK/model.yaml" <<END
apiVersion: weir.dev/v1alpha1
kind: Model
metadata: {name: smollm}
spec:
  source: $source
  # Small replicas, so that three of them fit on a laptop and each adds capacity.
  resources: {requests: {cpu: 100m}, limits: {cpu: 500m, memory: 2Gi}}
  engine: {args: [$(IFS=, && echo "${ENGINE_FLAGS[*]}")]}
END
  cat "$WORK/model.yaml"
  inside kubectl apply -f "$WORK/model.yaml"
  inside kubectl wait model/smollm --for=condition=Ready --timeout=10m || explain default
}

ask_the_gateway() {
  "${enter[@]}" kubectl port-forward --namespace weir-system service/weir-gateway "$PORT:8000" >/dev/null 2>&1 &
  await 60 "the gateway" inside curl --fail --noproxy '*' "http://127.0.0.1:$PORT/v1/models"
  inside scripts/ask.py "http://127.0.0.1:$PORT" smollm "$QUESTION"
}

# Start the pod $1, which runs `weir bench` with the other arguments and has the traffic in /traffic.
start_bench() {
  local name=$1
  shift
  inside kubectl apply -f - >/dev/null <<END
apiVersion: v1
kind: Pod
metadata: {name: $name, labels: {run: $name}}
spec:
  restartPolicy: Never
  volumes: [{name: traffic, configMap: {name: traffic, optional: true}}]
  containers:
    - name: bench
      image: $(image_name weir)
      args: [weir, bench, "$GATEWAY", --model=smollm, $(IFS=, && echo "$*")]
      volumeMounts: [{name: traffic, mountPath: /traffic}]
END
}

has_succeeded() {
  local phase
  phase=$(inside kubectl get "pod/$1" -o 'jsonpath={.status.phase}')
  [[ $phase != Failed ]] || die "weir bench failed: $(inside kubectl logs "$1")"
  [[ $phase == Succeeded ]]
}

# Machines differ tenfold, so the traffic is sized by what one replica serves here.
plan_traffic() {
  local start=$SECONDS
  start_bench measure --rate=400 --duration=100ms --format=json \
    "--prompt-tokens=$PROMPT_TOKENS" "--output-tokens=$OUTPUT_TOKENS"
  until has_succeeded measure; do
    ((SECONDS - start < 600)) || explain default
    sleep 1
  done
  inside kubectl logs measure | scripts/demo_traffic.py "$PROMPT_TOKENS" "$OUTPUT_TOKENS" "$WORK/trace.csv"
  inside kubectl create configmap traffic "--from-file=$WORK/trace.csv" >/dev/null
}

state_objective() {
  cat >"$WORK/objective.yaml" <<END
spec:
  autoscaling:
    maxReplicas: 3
    objective: {timeToFirstToken: $DEADLINE, attainment: "95%"}
END
  cat "$WORK/objective.yaml"
  inside kubectl patch model/smollm --type=merge "--patch-file=$WORK/objective.yaml"
}

# Print the fleet and its attainment until the traffic has ended and the fleet is back at one.
watch_fleet() {
  local fields='{.status.readyReplicas}|{.status.desiredReplicas}|{.status.tokensInQueue}|{.status.objective.attainment}|{.status.lastScale.reason}'
  local start=$SECONDS ready desired queue attainment reason told
  told=$(inside kubectl get model/smollm -o 'jsonpath={.status.lastScale.reason}')
  printf '%5s %6s %8s %11s %16s\n' time ready desired attainment "tokens in queue"
  while ((SECONDS - start < 1200)); do
    IFS='|' read -r ready desired queue attainment reason <<<"$(inside kubectl get model/smollm -o "jsonpath=$fields")"
    [[ $reason == "$told" ]] || echo "  scaled to $desired: $reason"
    told=$reason
    printf '%4ss %6s %8s %11s %16s %s\n' $((SECONDS - start)) "$ready" "$desired" "${attainment:--}" \
      "${queue:-?}" "$(queue_bar "${queue:-0}")"
    if has_succeeded traffic && [[ $ready/$desired == 1/1 ]]; then return; fi
    sleep 10
  done
  die "the fleet did not return to one replica in 20 minutes"
}

trap clean_up EXIT
start_cluster

step "helm install weir charts/weir --namespace weir-system --create-namespace"
inside helm install weir charts/weir --namespace weir-system --create-namespace --wait >/dev/null ||
  explain weir-system
inside kubectl get pods --namespace weir-system

step "kubectl apply -f model.yaml"
apply_model

step "$QUESTION"
ask_the_gateway

step "Measuring one replica, to size the traffic for this machine"
plan_traffic

step "kubectl patch model/smollm --type=merge --patch-file=objective.yaml"
state_objective

step "Traffic that rises and falls: weir bench --trace trace.csv"
start_bench traffic --trace=/traffic/trace.csv "--deadline=$DEADLINE"
watch_fleet

step "What Weir reports"
inside kubectl get model/smollm \
  -o 'jsonpath={range .status.conditions[?(@.type=="ObjectiveMet")]}{.type}={.status}: {.message}{"\n"}{end}'
step "What the clients saw"
inside kubectl logs traffic
step "Cleaning up"
