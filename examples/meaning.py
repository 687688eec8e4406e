"""Services that compare sentences by their meaning, with the model all-MiniLM-L6-v2.

    pip install onnxruntime 'tokenizers>=1' huggingface_hub
    hf download Xenova/all-MiniLM-L6-v2 onnx/model.onnx tokenizer.json --local-dir ~/minilm
    fogwalk node --service examples/meaning.py:closest --service examples/meaning.py:embed

MODEL_FOLDER names another folder that holds those two files.
"""

import os
from pathlib import Path

# ONNX Runtime would otherwise report to its makers, from a thread that rules out sharing the model.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
from tokenizers import CompiledTokenizer, Tokenizer

FOLDER = Path(os.environ.get("MODEL_FOLDER", "~/minilm")).expanduser()

model: onnxruntime.InferenceSession
tokenizer: CompiledTokenizer


def setup() -> None:
    """Runs before the first task."""
    global model, tokenizer
    options = onnxruntime.SessionOptions()
    # With no threads of its own, the loaded model can be shared by all of the node's workers.
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    model = onnxruntime.InferenceSession(FOLDER / "onnx" / "model.onnx", options)
    tokenizer = Tokenizer.from_file(str(FOLDER / "tokenizer.json")).compile()


def embed(sentence: str) -> np.ndarray:
    """384 numbers. Sentences that mean the same give vectors that point the same way."""
    tokens = tokenizer.encode(sentence)
    ids = np.array([tokens.ids], np.int64)[:, : sum(tokens.attention_mask)]
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
    vector = model.run(None, inputs)[0][0].mean(axis=0)
    return vector / np.linalg.norm(vector)


def closest(sentence: str, choices: list[str]) -> str:
    said = embed(sentence)
    return max(choices, key=lambda choice: embed(choice) @ said)
