"""The one owner of each way by which a value leaves a captured graph.

Shims `take` a way to follow what leaves by it, and the verifier `watch`es. A way that nobody asks
for is not wrapped. `origins` knows where a list or an array came from, and `writes` which tensors
have changed behind the graph's back.
"""

from torchshims.capture.exits import data, origins, writes
from torchshims.capture.exits.exported import EXPORTED
from torchshims.capture.exits.traced import TRACED
from torchshims.capture.exits.ways import Exit, Way
