"""What `landlock` must do by other means than a namespace, with each version of the kernel's interface.

Every file, socket and process that a program aims at here was set up by the test.
"""

import ctypes
import os
import socket
import subprocess
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from openmle_gym.errors import SandboxError
from openmle_gym.sandbox import choose, landlock
from openmle_gym.sandbox.base import SandboxSettings
from openmle_gym.sandbox.cores import available
from openmle_gym.sandbox.layout import Layout
from sandboxes.runner import broker
from tests.gym.sandbox.boxes import MB, Box, outcomes, processes_with, unique_seconds
from tests.gym.sandbox.test_lifetime import meanwhile, sleeper, warm_parent


@contextmanager
def bare(gpus=()):
    """A sandbox that preloads nothing, and so starts quickly."""
    layout = Layout(available()[-1:], gpus, (), preload=False)
    with closing(choose._open(SandboxSettings(backend="landlock"), layout)) as sandbox:
        yield Box(sandbox)


@pytest.fixture(scope="module", params=range(1, landlock.HIGHEST_ABI + 1), ids="abi{}".format)
def box(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(landlock, "HIGHEST_ABI", request.param)
        with bare() as box:
            patch.undo()
            yield box


@pytest.fixture
def victim():
    """A process of the same user, with secrets in its arguments and its environment, that echoes a line."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        ["sed", "#secret"], env={"KEY": "secret"}, start_new_session=True, **pipes
    ) as process:
        yield process
        assert process.communicate(b"alive\n")[0] == b"alive\n"


def refused(box, *attempts, setup=""):
    """Check that each expression raises, or returns the C library's -1."""
    printed = outcomes(box, setup, *(f"attempt(lambda: {attempt})" for attempt in attempts))
    assert [one for one, said in zip(attempts, printed, strict=True) if said not in ("refused", "-1")] == []


@pytest.mark.parametrize("place", ["outside", "input"])
def test_a_file_that_is_not_its_own_cannot_be_changed(box, tmp_path, place):
    file = box.inputs / "train.csv" if place == "input" else tmp_path / "train.csv"
    file.write_text("id,y\n1,2\n")
    before = file.stat()
    path = "input/train.csv" if place == "input" else file
    refused(
        box,
        *("os.truncate(path, 0)", "os.truncate('link', 0)", "os.open(path, os.O_RDONLY | os.O_TRUNC)"),
        *("os.open(path, 3)", "os.open(path, os.O_WRONLY)", "os.chown(path, os.getuid(), -1)"),
        *("os.chmod(path, 0)", "os.chmod('link', 0)", "os.chmod(f'/proc/self/fd/{held}', 0)"),
        *("os.chmod(os.open(path, os.O_RDONLY), 0)", "os.chmod('train.csv', 0, dir_fd=folder)"),
        *("os.chmod(os.path.relpath(os.path.realpath(path)), 0)", "os.chmod('..', 0)"),
        *("os.utime(path)", "os.utime('link', (7, 7))", "os.utime(os.open(path, os.O_RDONLY))"),
        *(
            "os.setxattr(path, 'user.a', b'1')",
            "os.link(path, 'copy')",
            "os.link('link', 'sub/copy', src_dir_fd=os.open('.', 0))",
        ),
        *("os.rename(path, 'moved')", "os.rename('link', path)", "os.unlink(path)"),
        "libc.syscall(452, -100, os.fsencode(path), 0, 0)",  # fchmodat2
        "libc.syscall(437, -100, os.fsencode(path), struct.pack('3Q', os.O_TRUNC, 0, 0), 24)",  # openat2
        "libc.inotify_add_watch(libc.inotify_init(), os.fsencode(path), 0xFFF)",
        setup=f"import struct; path = '{path}'; os.symlink(path, 'link'); os.mkdir('sub')\n"
        "held, folder = os.open(path, os.O_PATH), os.open(os.path.dirname(path), os.O_PATH)",
    )
    assert file.stat().st_ctime_ns == before.st_ctime_ns and file.read_text() == "id,y\n1,2\n"


def test_its_own_files_can_be_copied_moved_and_changed(box):
    printed = box.output("""
        import os, shutil, subprocess, tempfile
        os.mkdir("sub")
        shutil.copy2("input/train.csv", "a")
        os.rename("a", "sub/b")
        os.link("sub/b", "c")
        os.rename("sub/", moved := tempfile.gettempdir() + "/moved")
        os.truncate("c", 2)
        os.chmod("c", 0o751)
        os.makedirs('tree/branch'); os.chmod('tree', 0o500); __import__('shutil').copytree('tree', '.', dirs_exist_ok=True)
        assert os.stat('.').st_mode & 0o200
        os.utime(os.open("c", os.O_RDONLY), (7, 8))
        os.symlink("/nowhere", "link")
        os.utime("link", (5, 6), follow_symlinks=False)
        found = os.stat(moved + "/b")
        print(found.st_size, oct(found.st_mode), found.st_mtime, os.lstat("link").st_mtime)
        subprocess.run("echo 'echo ran >/dev/stdout' >run && chmod +x run && ./run", shell=True)
    """)
    assert printed == "2 0o100751 8.0 6.0\nran"


def test_no_socket_outside_can_be_reached(box):
    name = f"\0openmle-test-{os.urandom(4).hex()}"
    with (
        tempfile.TemporaryDirectory() as folder,
        socket.create_server(f"{folder}/stream", family=socket.AF_UNIX),
        socket.create_server(name, family=socket.AF_UNIX),
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as datagrams,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
    ):
        datagrams.bind(f"{folder}/datagrams")
        udp.bind(("127.0.0.1", 0))
        refused(
            box,
            *(f"socket.socket(AF_UNIX).connect({to!r})" for to in (f"{folder}/stream", "link", name)),
            f"socket.socket(AF_UNIX, SOCK_DGRAM).sendto(b'1', '{folder}/datagrams')",
            f"socket.socketpair(AF_UNIX, SOCK_DGRAM)[0].sendto(b'1', '{folder}/datagrams')",
            f"socket.socketpair(AF_UNIX, SOCK_RAW)[0].sendto(b'1', '{folder}/datagrams')",
            f"socket.socket(AF_UNIX).bind('{folder}/new')",
            f"socket.socket().connect({tcp.getsockname()})",
            f"socket.socket(type=SOCK_DGRAM).sendto(b'1', {udp.getsockname()})",
            setup=f"from socket import AF_UNIX, SOCK_DGRAM, SOCK_RAW; os.symlink('{folder}/stream', 'link')",
        )


def test_its_own_sockets_connect_even_when_their_queue_is_full(box):
    printed = box.output("""
        import socket, threading
        for kind in (socket.SOCK_STREAM, socket.SOCK_SEQPACKET):
            server, *clients = (socket.socket(socket.AF_UNIX, kind) for _ in range(5))
            server.bind(kind.name)
            server.listen(0)
            for client in clients:
                threading.Thread(target=lambda c: (c.connect(kind.name), c.send(b"x")), args=[client]).start()
            print(b"".join(server.accept()[0].recv(1) for _ in clients))
    """)
    assert printed.split() == ["b'xxxx'"] * 2


def test_another_process_cannot_be_signalled_traced_or_read(box, victim):
    refused(
        box,
        *("os.kill(pid, 9)", "os.killpg(pid, 9)", "libc.tgkill(pid, pid, 9)", "libc.sigqueue(pid, 9, 0)"),
        "libc.syscall({'x86_64': 200, 'aarch64': 130}[os.uname().machine], pid, 9)",  # tkill
        "signal.pidfd_send_signal(os.pidfd_open(pid), 9)",
        *("fcntl.fcntl(1, fcntl.F_SETOWN, pid)", "fcntl.fcntl(1, 15, struct.pack('ii', 1, pid))"),
        "fcntl.ioctl(socket.socket(socket.AF_UNIX), 0x8901, struct.pack('i', pid))",  # FIOSETOWN
        *("libc.ptrace(16, pid, 0, 0)", "resource.prlimit(pid, resource.RLIMIT_CPU, (0, 0))"),
        *(f"open(f'/proc/{{pid}}/{name}')" for name in ("environ", "cmdline", "status", "mem", "fd/0")),
        *("open(f'/proc/self/../{pid}/cmdline')", "open(f'/proc/self/task/{pid}/cmdline')"),
        *("open(f'/proc/self/root/proc/{pid}/cmdline')", "os.readlink(f'/proc/{pid}/cwd')"),
        "os.open(f'{pid}/cmdline', os.O_RDONLY, dir_fd=os.open('/proc', os.O_DIRECTORY))",
        *("os.kill(os.getppid(), 9)", "os.killpg(os.getpgid(os.getppid()), 9)"),
        *(
            "open(f'/proc/{os.getppid()}/cmdline')",
            "os.listdir('/proc/self/root')",
            "open('/proc/self/net/unix')",
        ),
        setup=f"import fcntl, struct; pid = {victim.pid}",
    )


def test_the_broker_would_not_pass_on_a_signal_to_everyone():
    for everyone in (-1, 0xFFFFFFFF):  # The kernel reads only the lower half.
        with pytest.raises(ProcessLookupError):
            broker._signal(SimpleNamespace(name="kill"), everyone)


def test_its_own_processes_can_be_signalled_and_read(box):
    printed = box.output("""
        import os, psutil, signal, subprocess
        children = [subprocess.Popen(["sleep", "99"], start_new_session=apart) for apart in (False, True)]
        print(len(psutil.Process().children()), psutil.Process().memory_info().rss > 0)
        children[0].terminate()
        os.killpg(children[1].pid, signal.SIGKILL)
        print([child.wait() for child in children], subprocess.check_output(["cat", "/proc/self/comm"]))
    """)
    assert printed == "2 True\n[-15, -9] b'cat\\n'"


def test_shared_memory_is_the_executions_own(box):
    with tempfile.NamedTemporaryFile(dir="/dev/shm", prefix="openmle-test-") as theirs:
        mine = f"{theirs.name}-mine"
        outcomes(box, f"open('{mine}', 'w').write('a'); assert os.popen('cat {mine}').read() == 'a'")
        refused(
            box,
            *(f"open('{path}')" for path in (theirs.name, mine, theirs.name.replace("shm/", "shm/./"))),
            f"os.unlink('{theirs.name}')",
            "os.listdir('/dev/shm')",
        )
        assert not Path(mine).exists()


def test_system_v_objects_are_out_of_reach(box):
    libc = ctypes.CDLL(None)
    memory, semaphore, queue = libc.shmget(0, 4096, 0o666), libc.semget(0, 1, 0o666), libc.msgget(0, 0o666)
    try:
        refused(
            box,
            *(f"libc.shmat({memory}, 0, 0)", f"libc.shmctl({memory}, 0, 0)", f"libc.msgctl({queue}, 0, 0)"),
            *(f"libc.semctl({semaphore}, 0, 12)", f"libc.msgsnd({queue}, b'\\1' + bytes(8), 1, 0)"),
        )
    finally:
        removed = libc.shmctl(memory, 0, 0), libc.semctl(semaphore, 0, 0), libc.msgctl(queue, 0, 0)
    assert removed == (0, 0, 0)


def test_it_has_no_privilege_that_matters(box):
    printed = outcomes(
        box,
        "status = dict(line.split(':', 1) for line in open('/proc/self/status'))",
        "print(int(status['CapPrm'], 16), int(status['NoNewPrivs']), os.getuid(), libc.unshare(0x10000000))",
        "print(resource.getrlimit(resource.RLIMIT_NPROC)[1])",
        "attempt(os.setuid, 12345); attempt(open, '/proc/self/oom_score_adj', 'w')",
    )
    capabilities, no_new_privileges, user, unshared = map(int, printed[0].split())
    assert (no_new_privileges, unshared, printed[2:]) == (1, -1, ["refused"] * 2)
    if user == os.getuid():
        assert capabilities == 0
    else:
        assert (capabilities, printed[1]) == (2, "1152")  # Only CAP_DAC_OVERRIDE.
    whole_root = os.geteuid() == 0 and "4294967295" in Path("/proc/self/uid_map").read_text()
    assert (user != os.getuid()) == whole_root


def test_a_process_that_keeps_forking_and_leaving_its_group_is_ended():
    with bare() as box:
        box.output("""
            import contextlib, os
            ready, tell = os.pipe()
            if not os.fork():
                for hop in range(5000):
                    with contextlib.suppress(OSError):
                        os.setsid()
                    if os.fork():
                        os._exit(0)
                    if hop == 20:
                        os.write(tell, b"!")
                os.execvp("sleep", ["sleep", "99"])
            os.read(ready, 1)
        """)
        supervisor = psutil.Process(box.sandbox._runner._process.pid)
        assert len(supervisor.children(recursive=True)) == 1  # The runner.


def test_a_named_file_in_shared_memory_counts_even_when_closed():
    with bare() as box:
        fill = "open('/dev/shm/openmle-test', 'wb').writelines([bytes(1 << 20)] * 60)"
        assert box.run(f"{fill}; import time; time.sleep(60)", memory=50 * MB).status == "out_of_memory"


def test_bad_arguments_do_not_harm_the_broker():
    with bare() as box:
        refused(
            box,
            *("libc.open(ctypes.c_long(-1), 0)", "libc.chmod(1, 0)", "libc.connect(999, b'\\1\\0a', -1)"),
            *(
                "libc.connect(999, b'\\1\\0a', 3)",
                "open('/proc/99999999999999999999/stat')",
                "open('a' * 9999)",
            ),
            *("libc.utimensat(-100, b'program.py', 1, 0)", "os.truncate('program.py', -1)"),
        )


def test_the_death_of_the_supervisor_is_not_the_programs_failure():
    mark = unique_seconds()

    def kill():
        warm_parent(mark).parent().kill()
        processes_with(mark)[0].kill()

    with bare() as box, meanwhile(kill), pytest.raises(SandboxError, match="supervisor was killed"):
        box.run(sleeper(mark) + "; open('submission.csv', 'w')")


def test_a_long_path_to_the_cache_leaves_room_for_sockets(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ("long" * 20)))
    with bare() as box:
        program = "import multiprocessing as mp, os; print(os.environ['TMPDIR'], mp.Manager().list([1]))"
        link, printed = box.output(program).split()
    assert printed == "[1]" and not os.path.lexists(link)


def test_only_a_gpu_sandbox_reads_what_cuda_reads():
    probe = "attempt(lambda: bool(os.listdir('/sys/module')))"
    name = "attempt(lambda: open(f'/proc/self/task/{os.getpid()}/comm', 'w').write('cuda'))"
    with bare() as box, bare(gpus=["0"]) as with_gpu:
        assert outcomes(box, probe) == ["refused"] and outcomes(with_gpu, probe, name) == ["True", "4"]


def test_joblib_and_data_loader_workers_share_memory(boxes):
    printed = boxes("landlock").output(
        """
        import joblib, mimetypes, numpy as np, torch
        mimetypes.init()
        print(joblib.Parallel(2)(joblib.delayed(len)(np.ones(1 << 18)) for _ in range(2)))
        loader = torch.utils.data.DataLoader(torch.ones(64, 1000), batch_size=8, num_workers=2)
        print([int(sum(batch.sum() for batch in loader)) for epoch in range(2)])
    """,
        seconds=300,
    )
    assert printed.startswith("[262144, 262144]") and printed.endswith("[64000, 64000]")
    assert "Error" not in printed and "serial" not in printed
