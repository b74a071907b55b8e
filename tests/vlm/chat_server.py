"""A stand-in for vLLM's chat endpoint, with the fields and rules of its protocol module."""

import base64
import io
import json
import math
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Literal

import numpy as np
from PIL import Image
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

TRUE_ID, TOKENS_A_FRAME = 3007, 64


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class ImagePart(Strict):
    type: Literal["image_url"]
    image_url: dict[Literal["url"], str]


class TextPart(Strict):
    type: Literal["text"]
    text: str


class Message(Strict):
    role: Literal["user"]
    content: list[ImagePart | TextPart]


class Request(Strict):
    """The part of vLLM's `ChatCompletionRequest` that a client of ours may use, with its defaults."""

    messages: list[Message]
    model: str | None = None
    max_tokens: int | None = Field(None, ge=1)
    temperature: float | None = None
    logprobs: bool | None = False
    top_logprobs: int | None = Field(0, ge=0, le=20)
    prompt_logprobs: int | None = Field(None, ge=0, le=20)
    logprob_token_ids: list[int] | None = Field(None, min_length=1)
    add_generation_prompt: bool = True
    continue_final_message: bool = False

    @model_validator(mode="after")
    def rules(self):
        assert not (self.add_generation_prompt and self.continue_final_message)
        assert self.logprobs or not (self.top_logprobs or self.logprob_token_ids)
        return self

    @property
    def frames(self):
        urls = [part.image_url["url"] for part in self.messages[0].content if part.type == "image_url"]
        files = [base64.b64decode(url.removeprefix("data:image/png;base64,"), validate=True) for url in urls]
        return [np.asarray(Image.open(io.BytesIO(file))) for file in files]

    @property
    def text(self):
        return self.messages[0].content[-1].text


class ChatServer(ThreadingHTTPServer):
    """A clip scores its last frame's shade, less 255, over 10. `ignores` makes it an older server.

    `refuses` gives the reply to a request that it won't take, and `busy` the statuses of the next replies.
    """

    def __init__(self, ignores=(), context=None, key=None, refuses=lambda request: None, port=0):
        super().__init__(("127.0.0.1", port), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.ignores, self.context, self.key = ignores, context, key
        self.requests, self.canned, self.location = [], None, None
        self.refuses, self.busy, self.retry_after, self.most_bytes = refuses, [], None, math.inf
        self.connections = 0
        self.says, self.finish_reason = "lift the cup", "stop"

    def process_request(self, *arguments):
        self.connections += 1
        super().process_request(*arguments)

    def complete(self, request):
        frames = request.frames
        used = 5 + TOKENS_A_FRAME * len(frames) + len(request.text.split())
        used += 2 * (not request.continue_final_message) + 3 * request.add_generation_prompt
        if self.context is not None and used + request.max_tokens > self.context:
            return 400, {
                "error": {"message": "the prompt is longer than the maximum model length", "code": 400}
            }
        score = (int(frames[-1][0, 0, 0]) - 255) / 10
        choice = {"index": 0, "message": {"role": "assistant", "content": self.says}, "logprobs": None}
        reply = {"object": "chat.completion", "model": "tiny", "usage": {"prompt_tokens": used}}
        reply |= {"choices": [choice], "prompt_logprobs": None}
        choice["finish_reason"] = self.finish_reason
        if request.prompt_logprobs is not None:
            last = " " + request.text.split()[-1] if request.continue_final_message else "\n"
            entry = {"logprob": score, "rank": 900, "decoded_token": last}
            earlier = {"17": {"logprob": -1.0, "rank": 1, "decoded_token": " True"}}
            reply["prompt_logprobs"] = [None, earlier, {str(TRUE_ID): entry}]
        if request.logprobs:
            vocabulary = {n: (f" word{n}", -1.0 - n) for n in range(20)}
            vocabulary[TRUE_ID] = (" True", score if request.text.endswith(":") else -77.0)
            likeliest = sorted(vocabulary, key=lambda n: -vocabulary[n][1])
            ids = dict.fromkeys(
                likeliest[:1] + (request.logprob_token_ids or likeliest[: request.top_logprobs])
            )
            tokens = [vocabulary.get(n, (f" rare{n}", -30.0)) for n in ids]
            listed = [{"token": t, "logprob": value, "bytes": list(t.encode())} for t, value in tokens]
            choice["logprobs"] = {"content": [{**listed[0], "top_logprobs": listed}]}
        return 200, reply


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        assert self.path == "/v1/models"
        self.answer(200, {"object": "list", "data": [{"id": "tiny", "max_model_len": self.server.context}]})

    def do_POST(self):
        assert self.path == "/v1/chat/completions"
        if int(self.headers["Content-Length"]) > self.server.most_bytes:
            return None  # it hangs up with the body unread
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        try:
            request = Request(**{key: value for key, value in body.items() if key not in self.server.ignores})
        except ValidationError as error:
            return self.answer(400, {"error": {"message": str(error)}})
        self.server.requests.append(request)
        if request.model != "tiny":
            return self.answer(404, {"error": {"message": f"The model `{request.model}` does not exist."}})
        return self.answer(
            *(self.server.canned or self.server.refuses(request) or self.server.complete(request))
        )

    def answer(self, status, reply):
        if self.server.key and self.headers["Authorization"] != f"Bearer {self.server.key}":
            status, reply = 401, {"error": "Unauthorized"}
        if self.server.busy:
            status, reply = self.server.busy.pop(), {"error": "try again"}
        content = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        if self.server.location:
            self.send_header("Location", self.server.location)
        if self.server.retry_after:
            self.send_header("Retry-After", self.server.retry_after)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *arguments):
        pass


@contextmanager
def chat_server(**options):
    with ChatServer(**options) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
