"""`python -m allin_fast.doctor`"""

from .cli.doctor import main

if __name__ == "__main__":
    main()
