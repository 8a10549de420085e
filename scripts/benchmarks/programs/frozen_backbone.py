"""Logistic regression on the features of a pretrained ResNet-18."""

import numpy as np
import timm
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression

C = 1.0


def prepare_embedding(rows):
    network = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    paths, parts = list(rows.iloc[:, 1]), []
    with torch.no_grad():
        for start in range(0, len(paths), 16):
            images = [
                transform(Image.open(f"input/{path}").convert("RGB")) for path in paths[start : start + 16]
            ]
            parts.append(network(torch.stack(images)).numpy())
    return np.concatenate(parts)


def fit(rows, features, seconds):
    return LogisticRegression(C=C, max_iter=100).fit(features["embedding"], rows["label"])


def predict(model, rows, features):
    return model.predict(features["embedding"])
