"""`python -m cobaya_bisq` is `bisq`, for launchers that need a module."""

from cobaya_bisq.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
