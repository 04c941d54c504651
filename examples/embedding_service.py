"""Serves sentence embeddings from Xenova/all-MiniLM-L6-v2 on ONNX Runtime, to more clients than it has workers.

pip install '.[onnxruntime]' huggingface_hub 'tokenizers>=1'
profspec run --profile-config onnxruntime -o embed.pspec examples/embedding_service.py
profspec explain embed.pspec --run "POST /embed"
profspec report embed.pspec

The first start downloads the model, about 90 MB.
"""

import asyncio
import os
import random
from concurrent.futures import ThreadPoolExecutor

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import profspec

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
WORKERS, CLIENTS, REQUESTS_EACH = 2, 4, 6
WORDS = ["profile", "request", "queue", "latency", "of", "the", "model", "worker", "slow", "attention", "why"]


class Embedder:
    def __init__(self, workers: ThreadPoolExecutor) -> None:
        self._workers = workers
        self._tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json")).compile()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # The workers already share out the cores.
        self._model = onnxruntime.InferenceSession(hf_hub_download(REPOSITORY, "onnx/model.onnx"), options)

    async def handle(self, text: str) -> numpy.ndarray:
        # Behind a web framework, profspec's ASGI middleware makes this run.
        with profspec.run("POST /embed", attributes={"characters": len(text)}):
            with profspec.op("tokenise"):
                tokens = self._tokenizer.encode(text)
                ids = numpy.array([tokens.ids[: sum(tokens.attention_mask)]], dtype=numpy.int64)
            return await asyncio.get_running_loop().run_in_executor(self._workers, self._embed, ids)

    def _embed(self, ids: numpy.ndarray) -> numpy.ndarray:
        feed = {
            "input_ids": ids,
            "attention_mask": numpy.ones_like(ids),
            "token_type_ids": numpy.zeros_like(ids),
        }
        with profspec.op("infer"):
            (states,) = self._model.run(None, feed)
        mean = states[0].mean(axis=0)
        return mean / numpy.linalg.norm(mean)


async def client(embedder: Embedder, seed: int) -> int:
    choice = random.Random(seed)
    for _ in range(REQUESTS_EACH):
        vector = await embedder.handle(" ".join(choice.choices(WORDS, k=choice.randint(5, 120))))
    return len(vector)


async def main() -> None:
    with ThreadPoolExecutor(WORKERS, thread_name_prefix="model") as workers:
        embedder = Embedder(workers)
        sizes = await asyncio.gather(*(client(embedder, seed) for seed in range(CLIENTS)))
    print(f"served {CLIENTS * REQUESTS_EACH} embeddings of {sizes[0]} numbers")


if __name__ == "__main__":
    asyncio.run(main())
