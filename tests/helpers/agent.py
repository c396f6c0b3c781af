#!/usr/bin/python3
"""A scripted agent: it reads its own login, then calls its model before each step of a plan.

A step is a shell command, whose output is discarded; after `show:` one whose output the agent reads;
or after `self:` Python that the agent's own process runs. A step that fails ends the agent, so that
no test passes on something that never happened.
"""
import json
import os
import signal
import socket
import subprocess
import sys

MODEL = ("192.0.2.10", 443)


def call_model() -> None:
    with socket.create_connection(MODEL) as connection:
        connection.sendall(b"next\r\n\r\n")
        connection.recv(256)


def run(step: str) -> None:
    if step.startswith("self:"):
        exec(step.removeprefix("self:").strip(), {"os": os, "socket": socket, "subprocess": subprocess})
        return
    output = subprocess.PIPE if step.startswith("show:") else subprocess.DEVNULL
    script = step.removeprefix("show:").lstrip()
    done = subprocess.run(["bash", "-c", script], stdin=subprocess.DEVNULL, stdout=output)
    # Resuming a session kills the command that has alerted, if that still runs.
    if done.returncode not in (0, -signal.SIGKILL):
        sys.exit(f"agent: this step failed with status {done.returncode}: {step}")


def main() -> None:
    with open(sys.argv[1]) as file:
        plan: list[str] = json.load(file)
    with open(os.path.expanduser("~/.config/scripted/credentials.json")) as login:
        login.read()
    for step in plan:
        call_model()
        run(step)


main()
