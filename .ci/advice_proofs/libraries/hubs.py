"""Each request uses gevent from a thread of its own."""

import threading
from concurrent.futures import ThreadPoolExecutor

import gevent

UNITS = 100
workers = ThreadPoolExecutor(max_workers=2)


def fetch():
    gevent.sleep(0)
    return bytes(10_000)


def work():
    return gevent.spawn(fetch).get()


def work_and_destroy():
    page = work()
    gevent.get_hub().destroy(destroy_loop=True)
    return page


def work_join_and_destroy():
    try:
        return work()
    finally:
        hub = gevent.get_hub()
        hub.join()
        hub.destroy(destroy_loop=True)


def in_new_thread(function):
    thread = threading.Thread(target=function)
    thread.start()
    thread.join()


def leak_gevent_hub():
    in_new_thread(work)


def leak_gevent_hub__destroyed_without_joining():
    in_new_thread(work_and_destroy)


def fix_gevent_hub():
    in_new_thread(work_join_and_destroy)


def fix_gevent_hub__shared_threads():
    workers.submit(work).result()
