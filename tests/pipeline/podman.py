"""Stands in for the container engine, so that cibuildwheel itself can run without one.

The container is a local bash. The paths that cibuildwheel uses in it are moved under the folder in
CONTAINER_ROOT on their way in, and moved back in what it prints.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import threading

ROOT = os.fsencode(os.environ["CONTAINER_ROOT"])
PATHS = re.compile(
    rb"(?<![\w./-])(?=/(?:project|output|opt/python|tmp/cibuildwheel|constraints\.txt"
    rb"|cibuildwheel-ca-bundle\.pem)\b)"
)


def inside(text):
    return PATHS.sub(lambda _: ROOT, text)


def start():
    variables = {**os.environ, "PATH": os.environ["CONTAINER_PATH"], "CIBUILDWHEEL": "1"}
    shell = subprocess.Popen("bash", stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=variables)

    def forward():
        for line in sys.stdin.buffer.raw:
            shell.stdin.write(inside(line))
            shell.stdin.flush()
        shell.stdin.close()

    threading.Thread(target=forward, daemon=True).start()
    for line in shell.stdout:
        sys.stdout.buffer.write(re.sub(re.escape(ROOT) + rb"(?=/(?:project|opt|tmp))", b"", line))
        sys.stdout.buffer.flush()
    return shell.wait()


def main(command, *words):
    if command == "version":
        print(json.dumps({"Client": {"Version": "5.0.0"}}))
    elif command == "image":
        print("linux/amd64")
    elif command == "start":
        return start()
    elif command == "exec":  # -i NAME COMMAND...
        return subprocess.call([inside(os.fsencode(word)) for word in words[2:]])
    elif command == "cp":  # NAME:FOLDER DESTINATION
        source = os.fsdecode(inside(os.fsencode(words[0].partition(":")[2])))
        shutil.copytree(source, words[1], dirs_exist_ok=True)
    elif command not in ("--version", "create", "rm"):
        return f"podman {command} has no stand-in"
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
