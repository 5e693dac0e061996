from .batch import analyze_many as analyze_many
from .batch.exporting import export as export
from .cohort import open_cohort as open_cohort
from .core.analysis import Analysis as Analysis
from .core.errors import InputError as InputError
from .evaluation.api import evaluate as evaluate
from .methods.ers.superpixels import ers_superpixels as ers_superpixels
from .methods.isri.features import box_features as box_features
from .pipeline import analyze as analyze
from .storage.results import load as load

__version__: str
from .batch.reporting import write_reports as write_reports
from .longitudinal.comparison import compare as compare
