"""`guard.py FOLDER COMMAND...` runs a command, and ends its whole process tree when the gateway is gone.

The gateway holds this process's standard input. The kernel closes that pipe however the gateway
ends, SIGKILL included. The guard leads a process group, which the command's workers inherit.
"""

import os
import shutil
import signal
import subprocess
import sys
import threading

EXITED = "surecall-guard: "
GRACE = 10


def main(folder: str, *command: str) -> None:
    done = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: done.set())
    try:
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL)

        def watch_gateway() -> None:
            os.read(0, 1)
            done.set()

        threading.Thread(target=watch_gateway, daemon=True).start()
        while child.poll() is None and not done.wait(0.1):
            pass
        os.killpg(0, signal.SIGTERM)
        status = child.wait(GRACE)
        print(EXITED + (f"exited with status {status}" if status >= 0 else f"died of signal {-status}"), flush=True)
    except OSError as error:
        print(f"{EXITED}could not be run: {error}", flush=True)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main(*sys.argv[1:])
