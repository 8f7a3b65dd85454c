"""Every size limit. Anything beyond one is refused at once."""

MB = 1 << 20

PARTIES = 256
ROWS = 20_000_000
HELD_BACK_ROWS = 20_000  # that a party measures on; it takes a sample of any more
COLUMNS = 10_000
CLASSES = 10_000
BANDED_CLASSES = 20  # with more, no party shares its scores by class
LABEL_CHARACTERS = 500
LINE_CHARACTERS = 4 * MB
TABLE_BYTES = 8192 * MB
WORKBOOK_BYTES = 2048 * MB
IMAGE_PIXELS = 80_000_000
IMAGE_SIDE = 512

MESSAGE_BYTES = 4 * MB
PART_BYTES = 512 * MB
MANIFEST_BYTES = 8 * MB
# A model file may unpack to the larger of these: a size, or a multiple of its own. It never unpacks to over 8 GB.
UNPACKED_BYTES = 256 * MB
UNPACKED_RATIO = 50
GRAPH_NODES = 100_000
PREDICT_ROWS = 4096
REQUEST_ROWS = 10_000  # to `hmr serve`, as are the next two, which flags can change
REQUEST_MEGABYTES = 16
REQUEST_SECONDS = 30
SCORING_SECONDS = 60.0
SCORING_BYTES = 4096 * MB
DEVICE_SCORING_BYTES = 8192 * MB  # of a GPU's memory
# Of the models that one machine keeps loaded. Any more are loaded each time. A loaded forest takes six times its size.
OPEN_MODEL_BYTES = 256 * MB
GATE_WIDTH = 512  # features
JOINT_WIDTH = 4096
