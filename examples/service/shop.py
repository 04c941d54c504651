"""A small FastAPI service with three planted faults. Each pairs a culprit with a request that it slows.

    fault               culprit          victim
    a starved pool      POST /exports    GET /thumbnails/{item}
    a blocked loop      GET /rates       GET /stock/{item}
    a GIL hog           POST /reindex    GET /prices/{item}

`drive.py` runs it under load. To run it yourself:

    profspec run --profile-config service -o shop.pspec -- uvicorn shop:app
"""

import asyncio
import threading
import time
import zlib
from concurrent.futures import ThreadPoolExecutor

from fastapi import FastAPI, HTTPException
from pydantic import BaseModel

import profspec
from profspec.integrations.asgi import ProfspecMiddleware

FAULT_SECONDS = 0.6


class Item(BaseModel):
    id: int
    name: str
    cents: int
    tags: list[str]


CATALOGUE = {
    n: Item(id=n, name=f"item {n}", cents=100 + n * 7 % 900, tags=[f"tag{n % 5}"]) for n in range(200)
}

images = ThreadPoolExecutor(2, thread_name_prefix="images")
under_way: list[str] = []
"""What has begun so far, so that a client can send a victim at the right moment."""

api = FastAPI()
app = ProfspecMiddleware(api)


@api.get("/items/{item}")
async def read_item(item: int) -> Item:
    if item not in CATALOGUE:
        raise HTTPException(404)
    return CATALOGUE[item]


@api.get("/search")
def search(tag: str) -> list[Item]:
    with profspec.op("search"):
        return [item for item in CATALOGUE.values() if tag in item.tags][:20]


@api.get("/under-way")
async def read_under_way() -> list[str]:
    return under_way


# A starved pool: exports take both workers of the pool that thumbnails need.


def write_archive() -> None:
    under_way.append("export")
    time.sleep(FAULT_SECONDS)  # Stands for a slow disk.


def shrink_image(item: int) -> int:
    return len(zlib.compress(bytes([item % 256]) * 100_000))


@api.post("/exports")
async def export() -> None:
    await asyncio.get_running_loop().run_in_executor(images, write_archive)


@api.get("/thumbnails/{item}")
async def thumbnail(item: int) -> int:
    with profspec.op("shrink"):
        return await asyncio.get_running_loop().run_in_executor(images, shrink_image, item)


# A blocked loop: a blocking call in an `async def`.

stock_queries: list[asyncio.Event] = []


def fetch_rates() -> dict[str, float]:
    time.sleep(FAULT_SECONDS)  # Stands for `requests.get`.
    return {"EUR": 1.0}


@api.get("/rates")
async def rates() -> dict[str, float]:
    while stock_queries:  # The database answers just as the loop stops listening.
        stock_queries.pop().set()
    return fetch_rates()


@api.get("/stock/{item}")
async def stock(item: int, until_rates: bool = False) -> int:
    """With `until_rates` its query lasts until `/rates` is next called, so the two are sure to meet."""
    answered = asyncio.Event()
    if until_rates:
        stock_queries.append(answered)
        under_way.append("stock")
    with profspec.op("query"):
        await (asyncio.wait_for(answered.wait(), 30) if until_rates else asyncio.sleep(0.002))
    return item % 17


# A GIL hog: pure Python on a thread. Each time that another thread lets go of the GIL, it waits to get it back.


priced = threading.Event()


def rebuild_index() -> int:
    """It lasts until a price has been looked up, or for ten seconds, so the two are sure to meet."""
    priced.clear()
    under_way.append("reindex")
    words, deadline = 0, time.monotonic() + 10
    while not priced.is_set() and time.monotonic() < deadline:
        words += len(sorted(str(n * n) for n in range(2000)))
    return words


def look_up_price(item: int) -> int:
    for _ in range(200):
        time.sleep(0.0001)  # Stands for a round trip to a cache.
    return CATALOGUE[item % len(CATALOGUE)].cents


@api.post("/reindex")
def reindex() -> int:
    return rebuild_index()


@api.get("/prices/{item}")
def price(item: int) -> int:
    cents = look_up_price(item)
    priced.set()
    return cents
