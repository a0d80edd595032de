from dendropy_diversification.clads._lineages import CompleteTreeSampler

class ExactSampler(CompleteTreeSampler):
    def draw(self, n_slices: int | None = None) -> bool: ...
