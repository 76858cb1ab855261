"""What a library owes the process that it is in."""

import multiprocessing
import os
import pty
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import spmill

# A child that takes this many seconds has hung, however busy the machine is.
HUNG = 600

GRAPH = """
import numpy as np, spmill
a = spmill.sparse(np.random.default_rng(0).integers(0, 100_000, (2, 1_000_000)), undirected=True, quiet=True)
x = np.ones((100_000, 64), np.float32)
"""


def python(code, **options):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True, **options).stdout


def processor_seconds(pid):
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def test_importing_brings_in_neither_scipy_nor_torch():
    code = "import sys, spmill; spmill.matmul([[1.0]], [2.0]); print(sorted({'scipy', 'torch'} & set(sys.modules)))"
    assert python(code) == "[]\n"


def test_the_command_keeps_its_budget_with_the_interpreter_counted():
    def command(arguments):
        return subprocess.run([sys.executable, "-m", "spmill", *arguments.split()], capture_output=True, check=False)

    # A child starts with its parent's peak, so a small process asks the kernel for it.
    job = "-m spmill generate power-law --nodes 300000 --edges 4000000 -o g.spm --memory 48MiB"
    code = f"""import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.executable, [sys.executable, *{job.split()}], os.environ), 0)
print(status, usage.ru_maxrss)
"""
    status, peak_kib = map(int, python(code).split()[-2:])
    assert status == 0 and peak_kib <= 48 << 10
    assert [command("info absent.spm").returncode, command("info").returncode] == [1, 2]


@pytest.mark.parametrize(
    "x", ["np.load('x.npy', mmap_mode='r')", "np.asfortranarray(np.load('x.npy'))", "np.load('x.npy')[:, ::2]"]
)
def test_an_array_is_never_copied_whole(x):
    np.save("x.npy", np.ones((100_000, 512), np.float32))
    code = f"""{GRAPH}
x = {x}
y = np.ones(x.shape, np.float32)
def status(field): return int(open('/proc/self/status').read().split(field)[1].split()[0])
open('/proc/self/clear_refs', 'w').write('5')
before = status('VmRSS:')
spmill.matmul(a, x, 'max', out=y, memory='40MiB')
print(status('VmHWM:') - before, y.min())
"""
    added, least = python(code).split()
    assert int(added) <= 40 << 10 and float(least) == 1


LONG = {
    "hops": "spmill.propagate(a, x, 50_000, keep='last')",
    "one product": "spmill.matmul(np.broadcast_to(x[0, 0], (200_000, 3000)), np.ones((3000, 1000)), threads=1)",
    "sparse": "[a.matmul(a, threads=1, inner_chunks=2).nnz for _ in range(99)]",
}


@pytest.mark.parametrize("job", LONG)
def test_ctrl_c_raises_within_a_second_and_a_terminal_shows_progress(job):
    # A process that a shell starts in the background is born ignoring the signal.
    code = f"""{GRAPH}
import signal, time
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    while True: {LONG[job]}
except KeyboardInterrupt: print(time.process_time(), (a @ x).shape)
"""
    screen, terminal = pty.openpty()
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, stderr=terminal, text=True) as child:
        os.close(terminal)
        shown = b""
        while b"%" not in shown:
            shown += os.read(screen, 200)
        child.send_signal(signal.SIGINT)
        try:
            signalled = processor_seconds(child.pid)
            raised, shape = child.communicate(timeout=HUNG)[0].split(maxsplit=1)
            assert shape == "(100000, 64)\n" and float(raised) - signalled < os.cpu_count()
        finally:
            child.kill()
    os.close(screen)


def product(seed):
    random = np.random.default_rng(seed)
    edges, x = random.integers(0, 5000, (2, 100_000)), random.integers(0, 9, (5000, 32))
    want = np.zeros(x.shape)
    np.add.at(want, edges[1], x[edges[0]])
    return np.array_equal(spmill.matmul(edges, x, threads=2), want)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_threads_and_forks():
    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(product, range(8)))
    with multiprocessing.get_context("fork").Pool(2) as forks:
        assert all(forks.map_async(product, range(4)).get(HUNG))


def test_other_threads_run_meanwhile():
    # Only the other thread can end the job, and it does so once it sees a thread that the job has started.
    code = """
import os, pathlib, threading, time, numpy as np, spmill
a = spmill.sparse(np.random.default_rng(0).integers(0, 100_000, (2, 1_000_000)), threads=1)
def is_computing(task):
    try: return (task / "comm").read_text().startswith("spmill-cpu")
    except OSError: return False
def end_the_job():
    while not any(map(is_computing, pathlib.Path("/proc/self/task").iterdir())): time.sleep(0.01)
    os.write(1, b"ended")
    os._exit(0)
threading.Thread(target=end_the_job, daemon=True).start()
spmill.propagate(a, np.ones((100_000, 64)), 100_000, keep="last", threads=2, device="cpu")
"""
    assert python(code, timeout=HUNG) == "ended"
