"""LazySlide's side of the race, run by its own interpreter: python lazyslide_peer.py TASK_JSON."""

import json
import sys

import lazyslide
import numpy as np
import torch
from torchvision.transforms import v2
from transformers import AutoModel
from wsidata import open_wsi


def main() -> None:
    task = json.loads(sys.argv[1])
    network = AutoModel.from_pretrained("facebook/dinov2-small").eval()
    transform = v2.Compose(
        [
            v2.ToImage(),
            v2.Resize(224),
            v2.ToDtype(torch.float32, scale=True),
            v2.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
        ]
    )

    def encoder(images: torch.Tensor) -> torch.Tensor:
        return network(pixel_values=images).pooler_output.float()

    medians, patches = [], 0
    for path, counts in task["slides"].items():
        slide = open_wsi(path)
        lazyslide.pp.find_tissues(slide)
        bags = []
        for magnification, count in counts.items():
            key = f"tiles{magnification}"
            lazyslide.pp.tile_tissues(slide, task["tile_px"], mpp=10 / int(magnification), key_added=key)
            if count is not None:
                tiles = slide.shapes[key]
                slide.shapes[key] = tiles.iloc[np.linspace(0, len(tiles) - 1, min(count, len(tiles)), dtype=int)]
            options = {"tile_key": key, "transform": transform, "return_features": True, "pbar": False}
            if task["bfloat16"]:
                options |= {"amp": True, "autocast_dtype": torch.bfloat16}
            bags.append(lazyslide.tl.feature_extraction(slide, encoder, **options))
        patches += sum(map(len, bags))
        medians.append(np.concatenate([np.median(bag, axis=0) for bag in bags]))
    # LazySlide has no slide search, so it is given the cheapest one there is.
    nearest = np.argsort(np.linalg.norm(np.stack(medians) - medians[0], axis=1))[1]
    print(json.dumps({"patches": patches, "first_hit": list(task["slides"])[nearest]}))


if __name__ == "__main__":
    main()
