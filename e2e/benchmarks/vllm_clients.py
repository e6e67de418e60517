"""The official clients, through the gateway, against real vLLM with a LoRA adapter.

    vllm_clients.py VENV

VENV is a virtual environment with peft and vLLM's CPU build, made with /usr/bin/python3.
"""

import sys
import tempfile
from pathlib import Path

from benchmarks import capacity
from harness import dialects, kube, traffic
from harness.model import Namespace
from harness.paths import CACHE
from harness.wait import wait_for

NAME, ADAPTER = "base", "tuned"
# Random weights, so that its answers are plainly not the base model's.
WRITE_ADAPTER = """
import sys, peft, transformers
base = transformers.AutoModelForCausalLM.from_pretrained(sys.argv[1])
config = peft.LoraConfig(r=8, lora_alpha=32, target_modules=["v_proj"], init_lora_weights=False)
peft.get_peft_model(base, config).save_pretrained(sys.argv[2])
"""


def deploy(namespace: Namespace, venv: Path, folder: Path) -> None:
    base = CACHE / "models/SmolLM2-135M-Instruct"
    kube.run(venv / "bin/python", "-c", WRITE_ADAPTER, base, folder)
    kube.run("chmod", "-R", "a+rX", folder)
    namespace.claim("adapter", folder)
    spec = capacity.vllm_spec(namespace, venv)
    spec["engine"]["args"] += ["--enable-lora", f"--lora-modules={ADAPTER}=/adapter"]
    pod = spec["podTemplate"]["spec"]
    pod["volumes"].append({"name": "adapter", "persistentVolumeClaim": {"claimName": "adapter"}})
    pod["containers"][0]["volumeMounts"].append({"name": "adapter", "mountPath": "/adapter"})
    model = namespace.model(NAME, adapterNames=[ADAPTER], **spec)
    wait_for("a Ready replica", model.ready_pods, timeout=600)


def use_every_client() -> None:
    for name in (NAME, ADAPTER):
        for ask in dialects.ALL:
            reply = ask(name)
            print(name, ask.__name__, reply, flush=True)
            assert reply.text and reply.input_tokens and reply.output_tokens
        count = dialects.anthropic_client().messages.count_tokens
        assert count(model=name, messages=dialects.MESSAGES).input_tokens
    complete = traffic.client().completions.create
    texts = {
        complete(model=name, prompt=dialects.QUESTION, temperature=0).choices[0].text
        for name in (NAME, ADAPTER)
    }
    assert len(texts) == 2, f"the adapter changed nothing: {texts}"


def main() -> None:
    namespace = Namespace.create("vllm-clients")
    with tempfile.TemporaryDirectory() as folder:
        try:
            deploy(namespace, Path(sys.argv[1]).resolve(), Path(folder))
            use_every_client()
        except BaseException:
            print(namespace.describe())
            raise
        finally:
            namespace.delete()


if __name__ == "__main__":
    main()
