from .commands import evaluate, map_scores, rank, score, train
from .synthetic_data import sample

__all__ = ["evaluate", "map_scores", "rank", "sample", "score", "train"]
