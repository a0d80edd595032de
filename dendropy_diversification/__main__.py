"""``python -m dendropy_diversification``."""

from dendropy_diversification.cli import main

if __name__ == "__main__":
    main(prog_name="dendropy-diversification")
