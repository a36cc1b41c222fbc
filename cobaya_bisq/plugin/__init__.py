"""What BasisTheory and XiLikelihood need to live inside Cobaya."""
