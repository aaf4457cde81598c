RATE = 1 / 0


def handle(event): ...
