"""`python -m allin_fast.transfer`"""

from .cli.transfer import main

if __name__ == "__main__":
    main()
