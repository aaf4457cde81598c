class Bad(Exception):
    pass
