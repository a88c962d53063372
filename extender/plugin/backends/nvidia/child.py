"""The process at the other end of a `Worker`."""

import os
import pickle
import signal
import struct
import sys

HEADER = struct.Struct("!I")
_GRACE = 5


def frame(message: object) -> bytes:
    body = pickle.dumps(message)
    return HEADER.pack(len(body)) + body


def serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever the library prints must stay out of the replies.
    library = reply = None
    while True:
        replies.write(frame(reply))  # The first one only says that we are ready.
        replies.flush()
        if not (header := sys.stdin.buffer.read(HEADER.size)):
            return
        request = sys.stdin.buffer.read(*HEADER.unpack(header))
        load, timeout, method, args, kwargs = pickle.loads(request)
        # Ends a hung call even if the parent has been killed meanwhile.
        signal.setitimer(signal.ITIMER_REAL, timeout + _GRACE)
        try:
            library = library or load()
            reply = method(library, *args, **kwargs)
        except Exception as error:
            reply = error
        signal.setitimer(signal.ITIMER_REAL, 0)


if __name__ == "__main__":
    serve()
