"""`python -m allin_fast.explain`"""

from .cli.explain import main

if __name__ == "__main__":
    main()
