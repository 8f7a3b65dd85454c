class Tuned:
    pass
