"""Handing freed memory back to the system, which glibc by itself does only at its heap's end."""

import ctypes
import platform


def return_free_memory() -> None:
    """Give up the gaps that passes of varying sizes leave, which come to half a gigabyte.

    The next pass pays for fresh pages, so this is for where memory is shorter than time.
    """
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
