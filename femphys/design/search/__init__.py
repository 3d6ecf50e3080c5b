"""The best of many designs, which share the model's runs and the simulated trials."""

from femphys.design.search.ranking import Ranking
from femphys.design.search.search import search_designs

__all__ = ["Ranking", "search_designs"]
