"""A sandbox is private while it runs, and leaves nothing behind however it ends."""

import contextlib
import os
import platform
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from deletionguard.api.resources import SECRET
from deletionguard.kube.client import ApiError
from deletionguard.sandbox import SandboxError, binaries
from deletionguard.sandbox.cluster import scratch_directory
from tests.support import Cluster, build, wait_for

COMMAND = (sys.executable, "-m", "deletionguard", "sandbox")
DAEMON = "setsid sleep 600 & echo up; wait"


def command(*arguments, **env):
    words = [*COMMAND, *map(str, arguments)]
    return subprocess.run(words, capture_output=True, text=True, env={**os.environ, **env})


def processes_in(directory):
    """Everything in a sandbox, pods included, has its working directory there."""
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (process / "cwd").readlink().is_relative_to(directory):
                found[process] = (process / "comm").read_text().strip()
    return found


def listeners(processes):
    """The addresses, in /proc's hexadecimal, of their listening TCP sockets."""
    sockets = set()
    for link in (link for process in processes for link in process.glob("fd/*")):
        with contextlib.suppress(OSError):
            sockets.add(str(link.readlink()))
    tables = [table.read_text() for table in Path("/proc/net").glob("tcp*")]
    rows = [line.split() for table in tables for line in table.splitlines()[1:]]
    return [row[1] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets]


@pytest.fixture
def directory():
    with scratch_directory() as scratch:
        place = scratch / ("deep and wide " * 8).strip()  # Too long for a socket's path.
        yield place
        Cluster(place).down()


def test_only_the_api_server_listens_and_only_on_loopback(sandbox):
    servers = [each for each in processes_in(sandbox.directory) if (each / "cwd").readlink() == sandbox.run]
    assert listeners(servers) == [f"0100007F:{sandbox.config.port:04X}"]
    assert sandbox.run.stat().st_mode & 0o077 == 0
    assert sandbox.kubeconfig.stat().st_mode & 0o077 == 0


def test_a_tenant_has_only_the_rights_given(kube, ns):
    tenant = kube.tenant(ns, "edit")
    assert tenant.list(SECRET, ns) == []
    for user, where in ((tenant, "default"), (kube.as_user("stranger"), ns)):
        with pytest.raises(ApiError) as refused:
            user.list(SECRET, where)
        assert refused.value.status == 403


def test_pods_and_storage_outlast_a_restart_of_the_api_server(sandbox, kube, ns):
    claim, data = kube.filled_claim(ns)
    pod = kube.ready(kube.create(build.pod(ns, claims=["data"])))
    before = sandbox.pid_file("kube-apiserver").read_text()
    sandbox.restart_api_server()
    assert not Path("/proc", before).exists()
    kube.delete(pod)
    kube.gone(pod)
    assert kube.read(claim) == data


@pytest.mark.cluster
def test_a_whole_session_leaves_no_process_and_does_not_touch_the_users_files(directory, tmp_path):
    theirs = {"HOME": str(tmp_path), "KUBECONFIG": str(tmp_path / "config")}
    theirs["XDG_CACHE_HOME"] = str(binaries.cache_directory().parent)
    started = command("up", "--dir", directory, **theirs)
    assert started.returncode == 0, started.stderr
    with Cluster(directory) as cluster:
        cluster.kube.create(build.pod("default", script=DAEMON))
        wait_for(lambda: {"etcd", "deletionguard", "sleep"} <= set(processes_in(directory).values()))
    for verb, running in (("stop", False), ("start", True)):
        assert command("operator", verb, "--dir", directory, **theirs).returncode == 0
        assert ("deletionguard" in processes_in(directory).values()) == running
    assert "already running" in command("up", "--dir", directory).stderr
    assert command("down", "--dir", directory).stdout == "The sandbox is down.\n"
    assert all(name.startswith("python") for name in processes_in(directory).values())  # The supervisor.
    wait_for(lambda: not processes_in(directory))
    assert list(tmp_path.iterdir()) == []


@pytest.mark.cluster
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=lambda number: number.name)
def test_nothing_is_left_when_up_is_cut_short(directory, number):
    words = [*COMMAND, "up", "--dir", directory, "--no-install"]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as up:
        wait_for(lambda: "kube-apiserver" in processes_in(directory).values())
        up.send_signal(number)
        assert "Traceback" not in up.communicate()[1]
    wait_for(lambda: not processes_in(directory))


def test_a_directory_with_someone_elses_files_is_left_alone(tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "mine").touch()
    refused = command("up", "--dir", tmp_path)
    assert (refused.returncode, "is not a sandbox" in refused.stderr) == (1, True)
    assert (tmp_path / "bin" / "mine").exists()


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["up", "--kubernetes", "1.12"], "choose 1.34 or 1.30"),
        (["up", "--csi-bin", "no-such-directory"], "lacks these programs: hostpathplugin"),
        (["operator", "start"], "no sandbox is running"),
    ],
)
def test_a_mistake_gets_one_line(tmp_path, arguments, said):
    refused = command(*arguments, "--dir", tmp_path)
    assert refused.returncode == 1
    assert said in refused.stderr
    assert len(refused.stderr.splitlines()) == 1


def test_there_is_no_operator_to_stop_without_the_product(sandbox):
    assert "is not installed" in command("operator", "stop", "--dir", sandbox.directory).stderr


def test_another_platform_is_told_so(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    with pytest.raises(SandboxError, match="needs Linux on x86-64, and this is Linux on aarch64"):
        binaries.programs()


def test_the_missing_extra_is_named(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "rattler", None)
    with pytest.raises(SandboxError, match=r"deletionguard\[sandbox\]"):
        binaries.ensure(binaries.RELEASES["1.34"][1], tmp_path)
