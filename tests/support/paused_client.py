"""A client in a process of its own, which stops itself once its stream has begun.

Arguments: the server's address, and the tokens to ask for. It prints how many it has got.
"""

import os
import signal
import sys

from tests.support.client import Client, endless

with Client(sys.argv[1]) as client:
    stream = client.start(endless(max_tokens=int(sys.argv[2]), top_logprobs=20))
    first = next(stream)
    os.kill(os.getpid(), signal.SIGSTOP)
    print(sum(len(message.token_ids) for message in [first, *stream]))
