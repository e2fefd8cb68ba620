"""The plugin needs nothing that only Linux has. The operator and the sandbox may."""

import ast
import importlib.util
from pathlib import Path

import grimp
import pytest

from tests.plugin.test_without_a_cluster import python

UNIX_MODULES = {"fcntl", "grp", "pty", "pwd", "readline", "resource", "syslog", "termios", "tty"}
UNIX_NAMES = {
    *("fork", "killpg", "setsid", "getuid", "geteuid", "getpgid", "mkfifo", "uname", "sched_getaffinity"),
    *("SIGKILL", "SIGHUP", "SIGSTOP", "SIGALRM", "SIGPIPE", "SIGUSR1", "O_NOFOLLOW", "O_NONBLOCK", "AF_UNIX"),
    *("add_signal_handler", "open_unix_connection", "epoll"),
}
# The commands that import these do so only when they run.
LINUX_ONLY = ("deletionguard.sandbox", "deletionguard.manager")


@pytest.fixture(scope="module")
def modules():
    """Every module that a verb of the plugin can reach, by an import at the top or inside a function."""
    graph = grimp.build_graph("deletionguard", cache_dir=None)
    linux_only = [name for name in graph.modules if name.startswith(LINUX_ONLY)]
    for module in linux_only:
        importers = graph.find_modules_that_directly_import(module)
        outside = {name for name in importers if not name.startswith(LINUX_ONLY)}
        assert outside <= {f"deletionguard.cli.{name}" for name in ("run", "demo", "sandbox")}
    for module in linux_only:
        graph.remove_module(module)
    return ["deletionguard.cli.main", *graph.find_upstream_modules("deletionguard.cli.main")]


def test_the_plugin_and_its_libraries_load_without_unix_modules(modules):
    done = python(
        "import importlib, sys\n"
        f"sys.modules.update(dict.fromkeys({sorted(UNIX_MODULES)}))\n"  # Importing one now fails.
        "for name in sys.argv[1:]: importlib.import_module(name)\n",
        *modules,
        "deletionguard.cache.cel_worker",
        "kubernetes.aio.config",
    )
    assert len(modules) > 100
    assert done.returncode == 0, done.stderr


def test_the_plugin_calls_nothing_that_windows_lacks(modules):
    found = []
    for module in modules:
        for node in ast.walk(ast.parse(Path(importlib.util.find_spec(module).origin).read_text())):
            if isinstance(node, ast.Attribute) and node.attr in UNIX_NAMES:
                found.append((module, node.attr))
            elif isinstance(node, ast.Import):
                found += [(module, alias.name) for alias in node.names if alias.name in UNIX_MODULES]
            elif isinstance(node, ast.ImportFrom) and node.module in UNIX_MODULES:
                found.append((module, node.module))
    assert found == []
