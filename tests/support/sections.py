"""The five real slides of the public test data, as a folder that can be indexed."""

import shutil

import numpy as np
from PIL import Image

from parfocal.slides.synthetic import write_svs

# C2 and C6 are sections of one tumour.
PHOTOGRAPHS = {
    "breast-B4": ("her2st-B4.jpg", 0.69),
    "breast-C2": ("her2st-C2.jpg", 0.69),
    "breast-C6": ("her2st-C6.jpg", 0.69),
    "field": ("histoprep-slide.jpeg", 0.5),
}
SHEET = """slide,patient,site,diagnosis
breast-B4.svs,B,Breast,HER2-positive carcinoma
breast-C2.svs,C,Breast,HER2-positive carcinoma
breast-C6.svs,C,Breast,HER2-positive carcinoma
field.svs,F,,
skin.svs,S,Skin,
"""


def write_sections(test_data, folder, at_mpp=None):
    """`at_mpp` resamples the photographs to that scale."""
    folder.mkdir(parents=True, exist_ok=True)
    Image.MAX_IMAGE_PIXELS, limit = None, Image.MAX_IMAGE_PIXELS
    try:
        for name, (source, mpp) in PHOTOGRAPHS.items():
            with Image.open(test_data / "sections" / source) as image:
                size = [round(side * mpp / (at_mpp or mpp)) for side in image.size]
                write_svs(folder / f"{name}.svs", np.asarray(image.convert("RGB").resize(size)), at_mpp or mpp)
    finally:
        Image.MAX_IMAGE_PIXELS = limit
    shutil.copyfile(test_data / "formats/CMU-1-Small-Region.svs", folder / "skin.svs")
    (folder / "metadata.csv").write_text(SHEET)
    return folder
