"""The parent of a watched program: it sees each fatal signal, and leaves no process behind.

This is a program of its own, for Linux. It reads a plan from standard input and writes events as
lines of JSON. It traces the program's threads and children only to stop one that is about to die,
and lets go of that one so that pystack can read its stacks. See ptrace(2).
"""

import ctypes
import json
import os
import resource
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

_CONT, _DETACH, _SEIZE, _INTERRUPT, _LISTEN = 7, 17, 0x4206, 0x4207, 0x4208
_FOLLOW = 0x2 | 0x4 | 0x8 | 0x100000  # PTRACE_O_TRACEFORK, TRACEVFORK, TRACECLONE and EXITKILL
_EVENT_STOP = 128
_WALL = 0x40000000
_SET_PDEATHSIG, _SET_CHILD_SUBREAPER = 1, 36
_FATAL = ("SIGSEGV", "SIGABRT", "SIGBUS", "SIGILL", "SIGFPE", "SIGTRAP", "SIGSYS", "SIGALRM")
_AWAITED = {signal.SIGCHLD, signal.SIGTERM}
_MOST_STOPS = 4  # a pool of workers all die in the same place
_MOST_FRAMES = 200
_RUNTIMES = ("libc.", "libc-", "libpthread", "libstdc++")
_STACK_BYTES = 1024
_SECONDS_TO_READ = 60

_libc = ctypes.CDLL(None)


def _ptrace(request: int, thread: int, data: int = 0) -> bool:
    return bool(_libc.ptrace(*map(ctypes.c_long, (request, thread, 0, data))) == 0)


def _status(thread: int) -> dict[str, str]:
    """Empty for one that is gone."""
    with suppress(OSError):
        lines = Path(f"/proc/{thread}/status").read_text(errors="replace").splitlines()
        return {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}
    return {}


def _descendants() -> list[int]:
    """Return them with each parent before its children."""
    pids = [int(entry.name) for entry in Path("/proc").iterdir() if entry.name.isdigit()]
    parents = {pid: int(_status(pid).get("PPid", 0)) for pid in pids}
    order = [os.getpid()]
    for each in order:
        order += [pid for pid, parent in parents.items() if parent == each]
    return order[1:]


def _threads(pid: int) -> set[int]:
    with suppress(OSError):
        threads = (int(entry.name) for entry in Path(f"/proc/{pid}/task").iterdir())
        return {each for each in threads if _status(each).get("State", "Z")[0] not in "ZX"}
    return set()


def _release(pid: int, stopped: list[int]) -> None:
    """Leave a process stopped, and traced by nobody. `stopped` threads are waiting for us."""
    seen = set(stopped)
    while others := _threads(pid) - seen:
        seen |= others
        for thread in others:
            if _ptrace(_INTERRUPT, thread):
                os.waitid(os.P_PID, thread, os.WSTOPPED | os.WEXITED | os.WNOWAIT | _WALL)
                stopped.append(thread)
    os.kill(pid, signal.SIGSTOP)
    for thread in stopped:
        _ptrace(_DETACH, thread)
    while any(_status(thread).get("State", "T")[0] in "RS" for thread in _threads(pid)):
        time.sleep(0.005)


def _code(pid: int) -> Iterator[tuple[range, str]]:
    for line in os.fsdecode(Path(f"/proc/{pid}/maps").read_bytes()).splitlines():
        span, access, *_, path = line.split(maxsplit=5)
        if path.startswith("/") and "x" in access:
            yield range(*(int(end, 16) for end in span.split("-"))), path


def _position(thread: int) -> list[int]:
    """Return a stopped thread's instruction, and then the words at the top of its stack."""
    found = []
    with suppress(OSError, ValueError, OverflowError):
        *_, stack, place = Path(f"/proc/{thread}/syscall").read_text().split()
        found.append(int(place, 16))
        with Path(f"/proc/{thread}/mem").open("rb", buffering=0) as memory:
            memory.seek(int(stack, 16))
            found += memoryview(memory.read(_STACK_BYTES)).cast("Q")
    return found


def _stacks(pid: int, thread: int, position: list[int]) -> dict[str, Any]:
    """A thread that runs no Python is given the main thread's lines."""
    files, code, lines = list(_code(pid)), [], []

    def file(address: int) -> str:
        return next((path for span, path in files if address in span), "")

    with suppress(Exception):  # pystack may be missing, or not know this Python
        from pystack.engine import NativeReportingMode, get_process_threads

        found = {t.tid: t for t in get_process_threads(pid, native_mode=NativeReportingMode.ALL)}
        code = [(file(f.address), f.symbol) for f in reversed(found[thread].native_frames)]
        frames = list(found[thread].frames) or list(found[pid].frames)
        lines = [(f.code.filename, f.code.location.lineno, f.code.scope) for f in reversed(frames)]
    # No unwinder gets past a call of a bad pointer, but that call's return address is on the stack.
    if position and (not code or not file(position[0])):
        code = [(file(position[0]), "")]
        for caller in filter(None, map(file, position[1:])):
            code.append((caller, ""))
            if not Path(caller).name.startswith(_RUNTIMES):  # beyond that, words may be stale
                break
    return {"frames": code[:_MOST_FRAMES], "lines": lines[:_MOST_FRAMES]}


class _Warden:
    def __init__(self, plan: dict[str, Any]) -> None:
        self.plan, self.stops = plan, _MOST_STOPS * plan["stacks"]
        self.events = Path(plan["events"]).open("a", buffering=1)  # noqa: SIM115
        self.handled: tuple[int, int, list[int]] = 0, 0, []  # a thread, its signal, and where
        self.root = self._start()

    def tell(self, **event: object) -> None:
        self.events.write(json.dumps(event) + "\n")

    def _start(self) -> int:
        waiting, told = os.pipe()
        if pid := os.fork():
            is_traced = self.stops and _ptrace(_SEIZE, pid, _FOLLOW)
            os.write(told, b"1" if is_traced else b"0")
            return pid
        try:
            command, variables = self.plan["command"], self.plan["variables"]
            if os.read(waiting, 1) == b"0":
                variables.setdefault("PYTHONFAULTHANDLER", "1")
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
            os.setpgid(0, 0)  # a signal to its own group must not end the watch
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _AWAITED)
            for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these
                signal.signal(number, signal.SIG_DFL)
            os.execvpe(command[0], command, variables)
        except OSError as error:
            self.tell(unstarted=error.strerror)
        finally:
            os._exit(127)

    def watch(self) -> None:
        deadline = time.monotonic() + self.plan["timeout"]
        while (left := deadline - time.monotonic()) > 0:
            thread, status = os.waitpid(-1, os.WNOHANG | _WALL)
            if not thread:
                if (sent := signal.sigtimedwait(_AWAITED, left)) and sent[0] == signal.SIGTERM:
                    return
            elif os.WIFSTOPPED(status):
                self._resume(thread, os.WSTOPSIG(status), status >> 16)
            elif thread == self.root:
                self.tell(status=os.waitstatus_to_exitcode(status), failed=thread)
                return
            elif status:
                self.tell(failed=thread)
        self.tell(late=True)
        others = [pid for pid in _descendants() if pid != self.root and _threads(pid)]
        for pid in [self.root, *reversed(others)][: self.stops]:
            self._examine(pid, pid, None, [])

    def _resume(self, thread: int, number: int, event: int) -> None:
        if event:
            is_paused = event == _EVENT_STOP and number != signal.SIGTRAP
            _ptrace(_LISTEN if is_paused else _CONT, thread)
            return
        name = next((name for name in _FATAL if getattr(signal, name) == number), None)
        state = _status(thread) if name and self.stops else {}
        if not state or (int(state["SigCgt"], 16) | int(state["SigIgn"], 16)) >> (number - 1) & 1:
            if state:  # a handler such as faulthandler's raises it again, from another place
                self.handled = thread, number, _position(thread)
            _ptrace(_CONT, thread, number)
            return
        self.stops -= 1
        position = self.handled[2] if self.handled[:2] == (thread, number) else _position(thread)
        self._examine(pid := int(state["Tgid"]), thread, name, position)
        with suppress(OSError):
            os.kill(pid, number)
            os.kill(pid, signal.SIGCONT)

    def _examine(self, pid: int, thread: int, name: str | None, position: list[int]) -> None:
        """The stop is told first, in case reading the stacks ends this program."""
        self.tell(stop=pid, signal=name, is_root=pid == self.root, parent=_status(pid).get("PPid"))
        signal.alarm(_SECONDS_TO_READ)
        with suppress(OSError, ValueError):
            _release(pid, [thread] if name else [])
            self.tell(stop=pid, **_stacks(pid, thread, position or _position(thread)))
        signal.alarm(0)


def _end_all() -> None:
    """Orphans become our children, so none is left once there is nothing to wait for."""
    with suppress(ChildProcessError):
        while True:
            for pid in _descendants():
                with suppress(OSError):
                    os.kill(pid, signal.SIGKILL)
            while os.waitpid(-1, os.WNOHANG | _WALL)[0]:
                pass
            time.sleep(0.005)


def main() -> None:
    plan = json.load(sys.stdin)
    sys.path[:] = plan["path"]
    os.environ["DEBUGINFOD_URLS"] = ""  # pystack would ask those servers for symbols
    signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
    _libc.prctl(_SET_CHILD_SUBREAPER, ctypes.c_long(1))
    _libc.prctl(_SET_PDEATHSIG, ctypes.c_long(signal.SIGTERM))
    try:
        warden = _Warden(plan)
        warden.tell(root=warden.root)
        for stream in (1, 2):  # those are the program's
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        warden.watch()
    finally:
        signal.alarm(_SECONDS_TO_READ)
        _end_all()


if __name__ == "__main__":
    main()
