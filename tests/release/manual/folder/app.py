import profspec


def rank():
    return sorted(range(20_000), key=str)


for _ in range(3):
    with profspec.run("GET /search"), profspec.op("rank"):
        rank()
