#!/usr/bin/env bash
# Install what the demo and the tests need into $WEIR_CACHE (~/.cache/weir).
# A group that is there already costs nothing.
#
#   install.sh GROUP...
#
#   clients          kubectl, helm, jq
#   control-plane    etcd and Kubernetes' servers
#   node             kubelet, containerd and the pod network (root; Debian or Ubuntu)
#   linters          shellcheck, actionlint, cargo-deny
#   prometheus       the server
#   promtool         its tester of rules (Debian or Ubuntu)
#   llama.cpp        llama-server
#   nginx            the proxy
#   python           a virtual environment with e2e/requirements.txt
#   chat-model       SmolLM2-135M-Instruct
#   embedding-model  all-MiniLM-L6-v2
#   compiler         g++, which runs the CUDA kernels on the host in their tests
#   nvrtc, cublas    NVIDIA's libraries, for those tests and for the GPU image
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

# once NAME COMMAND...: run COMMAND to fill $WEIR_CACHE/NAME, unless the same command
# has filled it before. So a changed version installs again, and so does a broken-off run.
once() {
  local name=$1 stamp=$WEIR_CACHE/$1/.installed
  shift
  [[ $(cat "$stamp" 2>/dev/null) != "$*" ]] || return 0
  say "installing $name"
  rm -rf "${WEIR_CACHE:?}/$name"
  "$1" "$WEIR_CACHE/$name" "${@:2}" >&2
  echo "$*" >"$stamp"
}

# expose DIR PROGRAM...: put just these programs of $WEIR_CACHE/DIR on the PATH.
expose() {
  local dir=$1 program
  shift
  for program; do
    [[ -x $WEIR_CACHE/$dir/$program ]] || die "$WEIR_CACHE/$dir has no $program"
    [[ $WEIR_CACHE/bin/$program -ef $WEIR_CACHE/$dir/$program ]] ||
      ln -sf "../$dir/$program" "$WEIR_CACHE/bin/$program"
  done
}

from_conda() {
  local prefix=$1 conda
  shift
  conda=$(command -v micromamba || command -v mamba || command -v conda) ||
    die "install micromamba (or mamba, or conda), which fetches $*"
  CONDA_PKGS_DIRS=$WEIR_CACHE/conda-packages \
    "$conda" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@"
}

apt_get() { DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 "$@"; }

# Unpacked, not installed: these packages would start services, and containerd's replaces Docker's.
from_debian() {
  local prefix=$1 package
  shift
  have apt-get || die "this needs Debian or Ubuntu, for the packages $*"
  mkdir -p "$prefix"
  ((EUID != 0)) || apt_get update
  (cd "$prefix" && apt_get -o APT::Sandbox::User=root download "$@")
  for package in "$prefix"/*.deb; do
    dpkg --extract "$package" "$prefix"
    rm "$package"
  done
  mkdir -p "$prefix/usr/bin"
  [[ ! -d $prefix/bin ]] || mv "$prefix"/bin/* "$prefix/usr/bin/"
}

# from_system PROGRAM PACKAGE: for the few that only work when installed on the machine.
from_system() {
  ! have "$1" || return 0
  if ((EUID != 0)) || ! have apt-get; then die "install $1 (Debian's package is $2)"; fi
  say "installing the package $2 on this machine"
  apt_get update
  apt_get install --yes --no-install-recommends "$2" >/dev/null
}

virtual_environment() {
  local prefix=$1
  shift
  hash -r
  python3 -m venv "$prefix" || die "install Python 3.11 or later, with its venv module"
  "$prefix/bin/pip" install --quiet "$@"
}

# Keeps the shared libraries of one of NVIDIA's wheels, in PREFIX/lib.
from_nvidia_wheel() {
  python3 -m pip install --quiet --no-deps --target "$1/wheel" "$2"
  mkdir "$1/lib"
  find "$1/wheel" \( -name 'libnvrtc*' -o -name 'libcublas*' \) ! -name '*.alt.*' -exec mv {} "$1/lib" \;
  rm -r "$1/wheel"
}

# Through the standard Hugging Face cache, which the engine's own tests read. Pods get
# plain files, because that cache is made of links.
from_hub() {
  local snapshot
  snapshot=$(python -c '
import sys
from huggingface_hub import snapshot_download
print(snapshot_download(sys.argv[1], allow_patterns=sys.argv[2:]))' "${@:2}")
  mkdir -p "$1"
  cp -RL "$snapshot/." "$1"
  chmod -R a+rX "$1" "$(dirname "$1")"
}

install_node() {
  # From 1.35 on, the kubelet refuses cgroup v1 by default.
  once node from_conda kubernetes-node=1.34 runc cni-plugins coredns
  expose node/bin kubelet kube-proxy runc coredns
  once debian from_debian containerd busybox-static
  expose debian/usr/bin containerd containerd-shim-runc-v2 ctr
  from_system iptables iptables
  from_system ip iproute2
  from_system openssl openssl
}

install_group() {
  case $1 in
  clients)
    once clients from_conda kubernetes-client=1.34 kubernetes-helm=4 jq
    expose clients/bin kubectl helm jq
    ;;
  control-plane)
    once control-plane from_conda kubernetes-server=1.34 etcd
    expose control-plane/bin etcd etcdctl kube-apiserver kube-controller-manager kube-scheduler
    ;;
  node) install_node ;;
  linters)
    once linters from_conda shellcheck=0.11 actionlint=1.7 cargo-deny=0.19
    expose linters/bin shellcheck actionlint cargo-deny
    ;;
  prometheus)
    once prometheus from_conda prometheus=2
    expose prometheus/bin prometheus
    ;;
  promtool) # conda-forge's package has no promtool, and Debian's server cannot find pods
    once promtool from_debian prometheus
    expose promtool/usr/bin promtool
    ;;
  llama.cpp)
    once llama.cpp from_conda 'llama.cpp=9222=cpu*'
    expose llama.cpp/bin llama-server
    ;;
  nginx)
    once nginx from_conda nginx=1
    expose nginx/sbin nginx
    ;;
  python)
    # shellcheck disable=SC2046 # one requirement a word
    once python virtual_environment $(grep -v '^#' "$ROOT/e2e/requirements.txt")
    ;;
  chat-model)
    install_group python
    once models/SmolLM2-135M-Instruct from_hub HuggingFaceTB/SmolLM2-135M-Instruct \
      config.json generation_config.json 'tokenizer*.json' special_tokens_map.json model.safetensors
    ;;
  embedding-model)
    install_group python
    once models/all-MiniLM-L6-v2 from_hub sentence-transformers/all-MiniLM-L6-v2 \
      config.json modules.json sentence_bert_config.json 1_Pooling/config.json \
      'tokenizer*.json' special_tokens_map.json model.safetensors
    ;;
  compiler) from_system g++ g++ ;;
  nvrtc) once nvrtc from_nvidia_wheel nvidia-cuda-nvrtc-cu12==12.8.93 ;;
  cublas) once cublas from_nvidia_wheel nvidia-cublas-cu12==12.8.4.1 ;;
  *) usage ;;
  esac
}

(($#)) || usage
mkdir -p "$WEIR_CACHE/bin"
for group; do install_group "$group"; done
