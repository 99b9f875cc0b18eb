"""Images, videos, masks and boxes that put off decoding and apply all their geometry at once.

A step gives a `Raster` a `Window` and sees no pixel. `Raster.write` then decodes what that window covers, in `image/`
or `video/`, and `render.py` resamples it into the batch, through `kernel.py`.
"""

from stoker.media.boxes import Boxes
from stoker.media.edits import Edit
from stoker.media.floats import Erasures, to_floats
from stoker.media.geometry.projection import Projection
from stoker.media.geometry.window import Size, Window
from stoker.media.image.image import Image, Mask
from stoker.media.image.labels import Palettes
from stoker.media.image.pillow import from_pillow
from stoker.media.image.pillow_file import PillowFile
from stoker.media.kernel import take
from stoker.media.lazy import Lazy, Spatial
from stoker.media.limits import MAX_PIXELS
from stoker.media.policy import Policy
from stoker.media.raster import Picture, Raster
from stoker.media.video.video import Video
