"""Real sentence embeddings for the benchmark: python embed.py OUTPUT.h5.

Embeds the one-line descriptions of Debian's packages with all-MiniLM-L6-v2. Needs apt-cache, and
the 'embed' extra.
"""

import re
import subprocess
import sys

import h5py
import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

MODEL, TEXTS, BATCH = "Xenova/all-MiniLM-L6-v2", 60_000, 128

listing = subprocess.run(["apt-cache", "dumpavail"], capture_output=True, text=True, check=True)
texts = re.findall(r"^Description(?:-en)?: (.*)$", listing.stdout, re.MULTILINE)[:TEXTS]
tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
tokenizer.enable_padding()
model = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"))

# Each text is embedded once, so that equal texts give copies; batches of like length pad little.
distinct = sorted(dict.fromkeys(texts), key=len)
vectors = {}
for start in range(0, len(distinct), BATCH):
    batch = distinct[start : start + BATCH]
    tokens = tokenizer.encode_batch(batch)
    ids, mask = np.array([t.ids for t in tokens]), np.array([t.attention_mask for t in tokens])
    inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
    sums = (model.run(None, inputs)[0] * mask[..., None]).sum(axis=1)
    vectors.update(zip(batch, sums / np.linalg.norm(sums, axis=1, keepdims=True), strict=True))

with h5py.File(sys.argv[1], "w") as file:
    file["points"] = np.array([vectors[text] for text in texts], np.float32)
