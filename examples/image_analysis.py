"""A service that says what is in a picture: a JPEG or PNG in, the five likeliest labels out.

    pip install -r examples/requirements.txt
    fogwalk node --service examples/image_analysis.py:classify
    fogwalk submit classify photo.jpg

IMAGE_MODEL names a timm model that was trained on ImageNet: `hf-hub:OWNER/NAME` for one on
the Hugging Face Hub, or `local-dir:FOLDER` for a folder with its config.json and model.safetensors.
"""

import io
import json
import os
from collections.abc import Callable

import timm
import torch
from PIL import Image, ImageOps

MODEL = os.environ.get("IMAGE_MODEL", "hf-hub:timm/resnet50.a1_in1k")

model: torch.nn.Module
prepare: Callable[[Image.Image], torch.Tensor]
labels: timm.data.ImageNetInfo


def setup() -> None:
    """Runs before the first task."""
    global model, prepare, labels
    model = timm.create_model(MODEL, pretrained=True).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    labels = timm.data.ImageNetInfo(timm.data.infer_imagenet_subset(model))


def classify(picture: bytes) -> bytes:
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(picture))).convert("RGB")
    with torch.inference_mode():
        scores, classes = model(prepare(upright)[None])[0].softmax(0).topk(5)
    found = [
        {"label": labels.index_to_description(index), "score": round(score, 3)}
        for score, index in zip(scores.tolist(), classes.tolist(), strict=True)
    ]
    return json.dumps(found).encode() + b"\n"
