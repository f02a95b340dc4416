"""`python -m allin_fast.embed`"""

from .cli.embed import main

if __name__ == "__main__":
    main()
