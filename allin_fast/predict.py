"""`python -m allin_fast.predict`"""

from .cli.predict import main

if __name__ == "__main__":
    main()
