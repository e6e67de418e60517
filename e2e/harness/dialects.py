"""The Responses and Messages APIs, through the gateway, by their official clients."""

from collections.abc import Callable
from dataclasses import dataclass

import anthropic
from anthropic.types import MessageParam

from harness import traffic
from harness.release import GATEWAY

QUESTION = "What is a weir?"
MESSAGES: list[MessageParam] = [{"role": "user", "content": QUESTION}]
MAX_TOKENS = 16


@dataclass(frozen=True)
class Reply:
    text: str
    input_tokens: int
    output_tokens: int


def anthropic_client(url: str = GATEWAY) -> anthropic.Anthropic:
    root = url.removesuffix("/v1")
    return anthropic.Anthropic(base_url=root, api_key="unused", max_retries=0, timeout=600)


def response(model: str, url: str = GATEWAY) -> Reply:
    api = traffic.client(url).responses
    whole = api.create(model=model, input=QUESTION, max_output_tokens=MAX_TOKENS)
    assert whole.usage
    return Reply(whole.output_text, whole.usage.input_tokens, whole.usage.output_tokens)


def streamed_response(model: str, url: str = GATEWAY) -> Reply:
    api = traffic.client(url).responses
    *events, last = api.create(
        model=model, input=QUESTION, max_output_tokens=MAX_TOKENS, stream=True
    )
    assert last.type == "response.completed" or last.type == "response.incomplete", last
    assert last.response.usage
    text = "".join(event.delta for event in events if event.type == "response.output_text.delta")
    return Reply(text, last.response.usage.input_tokens, last.response.usage.output_tokens)


def message(model: str, url: str = GATEWAY) -> Reply:
    api = anthropic_client(url).messages
    whole = api.create(model=model, messages=MESSAGES, max_tokens=MAX_TOKENS)
    text = "".join(block.text for block in whole.content if block.type == "text")
    return Reply(text, whole.usage.input_tokens, whole.usage.output_tokens)


def streamed_message(model: str, url: str = GATEWAY) -> Reply:
    api = anthropic_client(url).messages
    with api.stream(model=model, messages=MESSAGES, max_tokens=MAX_TOKENS) as stream:
        text = "".join(stream.text_stream)
        usage = stream.get_final_message().usage
    return Reply(text, usage.input_tokens, usage.output_tokens)


ALL: list[Callable[[str], Reply]] = [response, streamed_response, message, streamed_message]
