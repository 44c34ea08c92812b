"""The strings that a saved scene stores. Changing a value makes existing scenes unreadable.

A scene also stores three kinds of names that are defined elsewhere: a panel stores each setting under its field name in
`spinscout.settings`, a node group names each image after its result file (`core.results`, `asl_results`), and a
sequence stores its sidecar in the attribute `core.results.SIDECAR_KEY`.
"""

# Node attributes.
KIND_ATTRIBUTE = "SpinScout.Kind"
FITTED_RANGES_ATTRIBUTE = "SpinScout.FittedRanges"
DORSAL_ATTRIBUTE = "SpinScout.DorsalRAS"

# Values of KIND_ATTRIBUTE.
GENERIC_KIND = "Group"
EXAM_KIND = "Exam"
CEST_RESULT_KIND = "CestResult"
DENOISE_RESULT_KIND = "DenoiseResult"
STUDY_RESULT_KIND = "StudyResult"
ASL_RESULT_KIND = "AslResult"
QUANTIFICATION_RESULT_KIND = "QuantificationResult"

# Parameters of a node group.
METADATA = "facts"
MEMBER_NAMES = "names"
DIRECTORY = "folder"
ROWS = "rows"
REVISION = "revision"
SECOND_VIEW = "beside"
SOURCE_DIRECTORY = "studyFolder"
VERDICTS = "verdicts"
DISPLAYED_SCAN = "shown"
LOADED_SCAN = "loaded"
HAS_MOTION = "moves"

# Members of a node group that are not named after a result image.
BROWSER = "browser"
CHART = "chart"
PLOT_TABLE = "plotted values"
REGIONS = "regions"
REPORT = "report"
RESIDUAL = "residual"
PERFUSION = "perfusion"  # CBF, or relative perfusion if CBF was not quantified
CURVE_TEMPLATE = "{label} curve"
SCAN_TEMPLATE = "{role} {name}"
SCAN_BROWSER_TEMPLATE = "{role} {name} browser"

# Node references of a module's parameter node. A segment also has a parameter of the same name, with its ID.
DISPLAYED_RESULT = "shownResult"
LOADED_EXAM = "loadedExam"
EXAM_RESULT = "examResult"  # the latest result of LOADED_EXAM
LABELS_SEGMENTATION = "labelsSegmentation"
LISTED_STUDY = "listedStudy"
LOSS_PLOT = "lossPlot"
INPUT_SERIES = "series"
INPUT_VOLUME = "volume"
MASK_SEGMENT = "maskSegment"
HEALTHY_SEGMENT = "healthySegment"
DISPLAYED_QUANTIFICATION = "shownQuantification"

# Parameters of a module's parameter node.
INPUT_PATH = "path"
MODEL_PATH = "model"
OUTPUT_PATH = "output"
DETECTION_MODE = "detection"
NEW_MODEL_PATH = "newModel"
SCAN_ROLES = "roles"
TRAINING_EXAMS = "controls"
ASL_SCANS = "scans"
SHEET_PATH = "sheet"
STUDY_OUTPUT_PATH = "studyOutput"
ACTIVE_EXAM_KEY = "adopted"
ACTIVE_EXAM_PATH = "adoptedPath"
LAST_OFFSETS = "usedOffsets"
LAST_OFFSETS_EXAM = "usedOffsetsFor"
LAST_OUTPUT_PATH = "written"
LAST_OUTPUT_SOURCE = "writtenFrom"
TRAINING_PREFIX = "training_"
STUDY_PREFIX = "study_"
ANALYSIS = "analysis"
QUANTIFICATION_OUTPUT_PATH = "quantificationOutput"
QUANTIFICATION_PREFIXES = {"Exchange rates": "quantify_", "Time course": "dynamic_", "pH": "ph_"}  # by ANALYSIS

# Values of DETECTION_MODE.
MODEL_DETECTION = "model"
REGION_DETECTION = "region"
NO_DETECTION = "none"

# A scene stores its layout as one of these numbers plus the slice view count. Slicer's layouts do not use this range.
BASE_LAYOUT_ID = 7340
BASE_SLICES_LAYOUT_ID = 7350  # without a plot view

# Names of the colour tables that all results in a scene share.
ANOMALY_COLOUR_TABLE = "SpinScout heat"
DEVIATION_COLOUR_TABLE = "SpinScout deviation"


def encode_reference_role(member_name: str) -> str:
    """Return the reference role of a group member, in hexadecimal because scene files do not escape roles."""
    return "n" + member_name.encode().hex()
