#!/usr/bin/python3
"""Runs the Python in its argument, with what it takes to make a syscall in an exact spelling."""
import ctypes
import os
import socket
import struct
import sys
import threading
import time

AT_FDCWD = -100
libc = ctypes.CDLL(None, use_errno=True)


def attempt(number: int, *arguments: int | str | bytes) -> int:
    """Returns the result, or the error number negated."""
    values = [ctypes.c_long(it) if isinstance(it, int) else os.fsencode(it) for it in arguments]
    result: int = libc.syscall(ctypes.c_long(number), *values)
    return result if result >= 0 else -ctypes.get_errno()


def call(number: int, *arguments: int | str | bytes) -> int:
    result = attempt(number, *arguments)
    if result < 0:
        raise OSError(-result, f"syscall {number}: {os.strerror(-result)}")
    return result


def address_of(data: bytes) -> int:
    """The bytes must outlive the address."""
    return ctypes.cast(data, ctypes.c_void_p).value or 0


exec(sys.argv[1])
