"""Whether the Hugging Face Hub answers, found out in seconds instead of after its retries."""

import time
import urllib.error
import urllib.request
from functools import lru_cache


def hub_is_reachable() -> bool:
    """True if the Hub, or the mirror in HF_ENDPOINT, gives any answer within five seconds."""
    from huggingface_hub import constants

    minute = int(time.monotonic() / 60)
    return not constants.HF_HUB_OFFLINE and _answers(constants.ENDPOINT, minute)


@lru_cache(maxsize=1)  # loading one model asks several times; `minute` lets the answer expire
def _answers(address: str, minute: int) -> bool:
    try:
        request = urllib.request.Request(address, method="HEAD")
        urllib.request.urlopen(request, timeout=5).close()
    except urllib.error.HTTPError:
        return True
    except OSError:
        return False
    return True
