"""`python -m allin_fast.train`"""

from .cli.train import main

if __name__ == "__main__":
    main()
