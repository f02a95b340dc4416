"""`python -m allin_fast.pretrain`"""

from .cli.pretrain import main

if __name__ == "__main__":
    main()
