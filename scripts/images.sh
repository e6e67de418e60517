#!/usr/bin/env bash
# Pack Weir's images from built binaries, as OUT/IMAGE.tar, with no container engine.
#
#   images.sh BINARIES OUT IMAGE...
#
#   BINARIES   a folder such as target/release
#   IMAGE      weir, weir-engine, weir-engine-cuda, or weir-fake-engine for the tests
#
# The images are named $REGISTRY/IMAGE:$TAG (default: localhost, and Weir's version).
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

(($# >= 3)) || usage
[[ $(uname) == Linux ]] || die "images need Linux binaries: build the Containerfile instead"
binaries=$1 out=$2
shift 2

work=$(mktemp -d)
trap 'rm -r "$work"' EXIT

# pack IMAGE CONFIG FILE...
pack() {
  "$ROOT/scripts/rootfs.sh" "$work/$1" "${@:3}"
  "$ROOT/scripts/pack-image.sh" "$(image_name "$1")" "$work/$1" "$out/$1.tar" \
    "$(jq '. + {User: "65532:65532"}' <<<"$2")"
  say "$(image_name "$1") is in $out/$1.tar"
}

# Keep the settings here equal to those in the Containerfile.
pack_cuda() {
  "$ROOT/scripts/install.sh" nvrtc cublas
  pack weir-engine-cuda '{
    "Entrypoint": ["weir-engine"],
    "Env": [
      "PATH=/usr/local/bin",
      "LD_LIBRARY_PATH=/usr/local/lib:/usr/local/nvidia/lib64:/usr/lib64",
      "NVIDIA_DRIVER_CAPABILITIES=compute,utility"
    ]}' "$binaries/weir-engine" "$WEIR_CACHE"/{nvrtc,cublas}/lib/*
}

# The operator starts vLLM and SGLang by these commands, so the fake answers to them too.
pack_fake_engine() {
  local bin=$work/weir-fake-engine/usr/local/bin
  (umask 022 && mkdir -p "$bin")
  ln -s weir-fake-engine "$bin/vllm"
  ln -s weir-fake-engine "$bin/python3"
  pack weir-fake-engine '{"Entrypoint": ["weir-fake-engine"]}' "$binaries/weir-fake-engine"
}

"$ROOT/scripts/install.sh" clients
mkdir -p "$out"
for image; do
  case $image in
  weir) pack weir '{}' "$binaries"/weir{,-operator,-gateway,-sidecar} ;;
  weir-engine) pack "$image" '{"Entrypoint": ["weir-engine"]}' "$binaries/$image" ;;
  weir-fake-engine) pack_fake_engine ;;
  weir-engine-cuda) pack_cuda ;;
  *) usage ;;
  esac
done
