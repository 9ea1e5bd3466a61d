"""Customers who each hold one conversation, a few at a time, and never send a question twice."""

import http.client
import json
import random
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

_WORDS = """my order parcel invoice card refund was is not has charged twice late arrived broken
wrong size colour address delivery courier return label receipt payment account please help when
will the a it yesterday today week again still missing tracking number discount voucher""".split()  # noqa: SIM905
_PATIENCE_SECONDS = 60


@dataclass(frozen=True)
class Reply:
    answer: str | None
    """None if the request failed."""
    seconds: float


def customer_name(number):
    return f"customer-{number}"


def sentence(chance, words):
    return " ".join(chance.choices(_WORDS, k=words)).capitalize() + "."


def _ask(port, customer, text):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=_PATIENCE_SECONDS)
    body = json.dumps({"customer": customer, "text": text})
    try:
        connection.request("POST", "/ask", body, {"Content-Type": "application/json"})
        response = connection.getresponse()
        return json.load(response)["answer"] if response.status == 200 else None
    except (OSError, http.client.HTTPException):
        return None
    finally:
        connection.close()


def converse(port, *, conversations, turns, clients):
    """Return the replies of each conversation. A client asks again as soon as it is answered."""
    answered_in = []

    def hold(number):
        chance, replies = random.Random(number), []
        for _ in range(turns):
            began = time.perf_counter()
            answer = _ask(port, customer_name(number), sentence(chance, chance.randint(10, 60)))
            replies.append(Reply(answer, time.perf_counter() - began))
            if answer is None:
                # A refused connection fails at once. Wait as long as an answer usually takes, or one
                # outage would use up all the remaining requests.
                time.sleep(max(statistics.fmean(answered_in or [0]) - replies[-1].seconds, 0))
            else:
                answered_in.append(replies[-1].seconds)
        return replies

    with ThreadPoolExecutor(clients) as pool:
        return list(pool.map(hold, range(conversations)))
