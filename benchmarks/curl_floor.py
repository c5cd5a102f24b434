"""A bare pycurl multi loop with the probes' options: what a check costs before any work of ours."""

import os
import time
from contextlib import closing

import pycurl

from checker.probes.curl import OPTIONS


def floor_us(url, ca_file, *, rate, seconds, core):
    """CPU microseconds a request, at a steady rate. libcurl opens the sockets itself."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, allowed if core is None else {core})
    try:
        with closing(pycurl.CurlMulti()) as multi, closing(_handle(url, ca_file)) as easy:
            _fetch(multi, easy)  # Parses the trust store.
            count, began, before = int(rate * seconds), time.monotonic(), time.thread_time()
            for turn in range(count):
                time.sleep(max(0, began + turn / rate - time.monotonic()))
                _fetch(multi, easy)
            return (time.thread_time() - before) / count * 1e6
    finally:
        os.sched_setaffinity(0, allowed)


def _handle(url, ca_file):
    easy = pycurl.Curl()
    own = {pycurl.URL: url, pycurl.CAINFO: ca_file, pycurl.HEADERFUNCTION: len, pycurl.WRITEFUNCTION: len}
    for option, value in (OPTIONS | own).items():
        if option != pycurl.UNIX_SOCKET_PATH:
            easy.setopt(option, value)
    easy.unsetopt(pycurl.CAPATH)
    return easy


def _fetch(multi, easy):
    multi.add_handle(easy)
    while multi.perform()[1]:
        multi.select(1)
    assert multi.info_read()[1] == [easy]
    assert easy.getinfo(pycurl.RESPONSE_CODE) == 200
    multi.remove_handle(easy)
