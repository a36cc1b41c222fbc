"""One `Result`, from `fit`, the importance sampler or a chain on disk."""
