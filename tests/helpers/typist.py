#!/usr/bin/python3
"""Runs a command on a terminal of its own, answers its prompts, and prints all that it showed.

usage: typist '[[PROMPT, ANSWER], ...]' COMMAND...
"""
import contextlib
import json
import os
import pty
import sys

pid, terminal = pty.fork()
if pid == 0:
    os.execvp(sys.argv[2], sys.argv[2:])
dialogue: list[list[str]] = json.loads(sys.argv[1])
shown = b""
for prompt, answer in dialogue:
    while prompt.encode() not in shown:
        shown += os.read(terminal, 4096)
    os.write(terminal, answer.encode())
with contextlib.suppress(OSError):  # This is how a terminal says that it has closed.
    while more := os.read(terminal, 4096):
        shown += more
print(shown.decode())
sys.exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
