"""Fine-tune a `transformers` model on a Hugging Face data set: `python examples/huggingface.py FOLDER_OR_NAME`."""

import sys

import datasets
import torch
import transformers
from torchvision.transforms import v2

import stoker

data = datasets.load_dataset(sys.argv[1], split="train").select_columns(["image", "label"])
names = data.features["label"].names
model = transformers.AutoModelForImageClassification.from_pretrained("facebook/dinov2-small", num_labels=len(names))
model.base_model.requires_grad_(False)
device = "cuda" if torch.cuda.is_available() else "cpu"
optimizer = torch.optim.AdamW(model.to(device).train().classifier.parameters())

steps = [
    v2.RandomResizedCrop(112, scale=(0.5, 1)),
    v2.ToDtype(torch.float32, scale=True),
    v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
]
loader = stoker.Loader(data, steps, batch_size=16, shuffle=True, device=device)  # in place of DataLoader

for epoch in range(3):
    losses = []
    for batch in loader:
        loss = model(pixel_values=batch["image"], labels=batch["label"]).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.detach())
    print(f"epoch {epoch}: loss {torch.stack(losses).mean():.3f}")
