import PIL.Image


def write_images(root, *names):
    for number, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        PIL.Image.new("RGB", (12, 8), (number, 255 - number, 7)).save(root / name)
    return root


def listed(data, split):
    """Each sample's class by its name, or None without labels."""
    source = data.source(split)
    labels = {source.name(index): source[index].get("label") for index in range(len(source))}
    return {name: None if label is None else data.info.classes[label] for name, label in labels.items()}


def trained(data, on):
    """`data`, as it is under `task=test` for a model that was trained `on` other data."""
    data.load_state_dict(on.state_dict())
    return data
