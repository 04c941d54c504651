import profspec

for _ in range(100):
    with profspec.run("GET /checkout"), profspec.op("db.query"):
        pass
