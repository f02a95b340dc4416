"""`python -m allin_fast.demo`"""

from .cli.demo import main

if __name__ == "__main__":
    main()
