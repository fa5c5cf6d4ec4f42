"""A web application with a cache, busy requests, and a slow leak beneath them."""
import random
from collections.abc import Callable

cache = [bytearray(100_000) for _ in range(300)]
sessions: list[bytearray] = []


def render() -> int:
    return sum(map(len, [bytearray(random.randrange(10_000, 60_000)) for _ in range(40)]))


def remember_session() -> None:
    sessions.append(bytearray(1000))


def application(_: object, start_response: Callable[[str, list[tuple[str, str]]], object]) -> list[bytes]:
    remember_session()
    body = str(render()).encode()
    start_response("200 OK", [("Content-Length", str(len(body)))])
    return [body]
