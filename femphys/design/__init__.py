"""What to measure, before measuring it.

`expected_information` and `search_designs` take the same way, and so do the imports:

    experiment/   the user's input, checked, and the readings as a function of the parameters
    routes.py     that function from the model itself, or from its surrogate (emulated.py)
    gain/         simulated trials of it, and the mean gain of one design over them
    search/       the gains of many designs at once, and which designs to try

`mutual/` needs no model, only samples.
"""

from femphys.core.lazy import lazy_names

__getattr__, __dir__, __all__ = lazy_names(
    __name__,
    {
        "expected": ["ExpectedInformation", "expected_information"],
        "fisher": ["fisher_information"],
        "mutual": ["MutualInformation", "mutual_information", "total_correlation"],
        "mutual.sweep": ["mutual_information_sweep"],
        "search": ["Ranking", "search_designs"],
    },
)
