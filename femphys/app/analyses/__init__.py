"""The analyses that a study file can ask for, in the order in which they run and are reported."""

from femphys.app.analyses.base import Analysis
from femphys.app.analyses.comparison import ComparisonAnalysis
from femphys.app.analyses.design import DesignAnalysis, ExpectedAnalysis
from femphys.app.analyses.posterior import PosteriorAnalysis
from femphys.app.analyses.review import AttributionAnalysis, ChecksAnalysis
from femphys.app.analyses.sobol import SobolAnalysis
from femphys.app.analyses.surrogate import SurrogateAnalysis

ANALYSES: list[type[Analysis]] = [
    PosteriorAnalysis,
    ChecksAnalysis,
    AttributionAnalysis,
    ComparisonAnalysis,
    ExpectedAnalysis,
    DesignAnalysis,
    SurrogateAnalysis,
    SobolAnalysis,
]
