"""Cheap stand-ins for a model. They take weights that say where to be exact, never a posterior."""

from femphys.core.lazy import lazy_names

__getattr__, __dir__, __all__ = lazy_names(
    __name__,
    {
        "comparison": ["Comparison", "compare_surrogates"],
        "constraints": ["Constraint", "bounded", "decreasing", "increasing"],
        "experiments": ["Experiments"],
        "network": ["Network"],
        "pod": ["POD"],
        "process": ["GaussianProcess"],
        "saving": ["load_surrogate"],
        "surrogate": ["Surrogate"],
    },
)
