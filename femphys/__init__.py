"""femphys: which measurement is worth taking?

Names load on first use, so that `import femphys` is instant and starts neither MPI nor PETSc.
"""

import femphys.runs  # noqa: F401  (under mpirun, an error on one rank now ends all)
from femphys.core.lazy import lazy_names
from femphys.core.threads import default_to_one_thread

__version__ = "0.1.0"

__getattr__, __dir__, __all__ = lazy_names(
    __name__,
    {
        "core.errors": ["FemphysError", "InputError", "RunFailed", "Untrustworthy"],
        "core.estimate": ["Estimate"],
        "core.families": ["log_normal", "log_uniform", "multivariate_normal", "normal", "uniform"],
        "core.model": ["vectorised"],
        "core.noise": ["Noise"],
        "core.observed": ["Observed"],
        "runs.combine": ["combine"],
        "runs.external": ["External"],
        "runs.identity": ["depending_on"],
        "runs.ranks": ["is_first_rank"],
        "runs.runs": ["Runs", "run_once"],
        "runs.serve": ["serve"],
        "runs.stop": ["stop_on_signals"],
        "runs.umbridge": ["UMBridge"],
        "inverse.infer": ["infer"],
        "inverse.grid.fixed": ["FixedGrid"],
        "inverse.posterior": ["Posterior"],
        "inverse.review.checks": ["ModelCheckWarning"],
        "inverse.review.comparison": ["bayes_factor"],
        "inverse.sweeps.sweep": ["sweep"],
        "inverse.sweeps.result": ["Sweep"],
        "inverse.synthetic": ["synthesise"],
        "design.expected": ["expected_information"],
        "design.mutual": ["mutual_information"],
        "design.search": ["search_designs"],
        "sensitivity.draws": ["sobol_distribution"],
        "sensitivity.sobol": ["sobol"],
        "surrogates.constraints": ["Constraint", "bounded", "decreasing", "increasing"],
        "surrogates.experiments": ["Experiments"],
        "app.results": ["load"],
    },
)

default_to_one_thread()
