"""`activate`, `deactivate` and `run`, in a throwaway environment."""

import json
import os
import signal
import subprocess
import sys
import sysconfig

import pytest

from tests.support import ROOT, run

pytestmark = pytest.mark.skipif(os.name != "posix", reason="uses a POSIX layout and signals")
STATE = "import torchshims; print({each.name: each.state for each in torchshims.status()}['pad-length'])"


class Venv:
    def __init__(self, folder):
        assert run(sys.executable, "-m", "venv", "--without-pip", folder).returncode == 0
        self.folder, self.exe = folder, folder / "bin" / "python"
        (self.site,) = folder.glob("lib/python*/site-packages")
        self.link, self.file = self.site / "checkout.pth", self.site / "sitecustomize.py"
        self.link.write_text(f"{ROOT}\n")

    def python(self, *arguments, **variables):
        return run(self.exe, *arguments, cwd=self.folder, **{"PYTHONPATH": "", **variables})

    def command(self, *arguments, status=0, **variables):
        done = self.python("-m", "torchshims", *arguments, **variables)
        assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
        return done.stdout + done.stderr

    def state(self, **variables):
        return self.python("-c", STATE, **variables).stdout.strip()

    def files(self):
        return {path.name: path.read_bytes() for path in self.site.iterdir() if path.is_file()}


@pytest.fixture
def venv(tmp_path):
    return Venv(tmp_path / "env")


def test_activate_twice_and_deactivate(venv):
    before = venv.files()
    assert venv.state() == "off"
    said = venv.command("activate", TORCHSHIMS_DISABLE="1")
    active = venv.files()
    assert (venv.state(), venv.state(TORCHSHIMS_DISABLE="1")) == ("waiting", "disabled")
    assert "Already" in venv.command("activate") and venv.files() == active
    activation = json.loads(venv.command("status", "--json"))["activation"]
    assert activation["active"] and activation["file"] in said
    venv.command("deactivate")
    assert venv.files() == before and venv.state() == "off"
    assert "Activation is off" in venv.command("status")


def test_a_users_file_keeps_its_bytes_mode_and_link(venv, tmp_path):
    real, content = tmp_path / "real.py", b"# coding: latin-1\r\nimport sys; sys.mine = '\xe9'"
    real.write_bytes(content)
    real.chmod(0o640)
    venv.file.symlink_to(real)
    venv.command("activate")
    assert venv.state() == "waiting"
    venv.command("deactivate")
    assert (real.read_bytes(), real.stat().st_mode & 0o777, venv.file.is_symlink()) == (content, 0o640, True)


@pytest.mark.parametrize("place", ["ahead", "behind", "broken"])
def test_a_pth_file_where_the_block_would_not_do(venv, tmp_path, place):
    variables = {"PYTHONPATH": str(tmp_path)} if place == "ahead" else {}
    (venv.file if place == "broken" else tmp_path / "sitecustomize.py").write_text(
        "raise ValueError" * (place == "broken")
    )
    if place == "behind":
        (venv.site / "other.pth").write_text(f"{tmp_path}\n")
    before = venv.files()
    assert "A .pth file is used because" in venv.command("activate", **variables)
    assert venv.state(**variables) == "waiting"
    assert set(venv.files().items()) - set(before.items()) == {("zz_torchshims.pth", venv.files()["zz_torchshims.pth"])}
    venv.command("deactivate")
    assert venv.files() == before


@pytest.mark.parametrize("hidden", [False, True])
def test_silent_once_the_package_is_gone(venv, tmp_path, hidden):
    (tmp_path / "sitecustomize.py").write_text("")
    venv.command("activate", PYTHONPATH=str(tmp_path) * hidden)
    venv.link.unlink()
    done = venv.python("-c", "print('started')")
    assert (done.stdout, done.stderr) == ("started\n", "")


def test_nothing_is_kept_if_it_does_not_take_effect(venv):
    venv.link.unlink()
    done = run(venv.exe, "-m", "torchshims", "activate", cwd=ROOT, PYTHONPATH="")
    assert done.returncode == 2 and "nothing was changed" in done.stderr and venv.files() == {}


def test_a_read_only_folder(venv):
    venv.site.chmod(0o555)
    assert "torchshims run" in venv.command("activate", status=2)
    venv.site.chmod(0o755)


def test_run_reaches_a_spawned_worker_and_runs_the_hidden_sitecustomize(venv, tmp_path):
    (venv.site / "torch.pth").write_text(sysconfig.get_path("purelib") + "\n")
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.hidden = 'ran'")
    (tmp_path / "job.py").write_text(
        "import multiprocessing, sys\n"
        f"def work():\n    import torch; {STATE}; print(sys.hidden)\n"
        "if __name__ == '__main__':\n    multiprocessing.get_context('spawn').Process(target=work).start()\n"
    )
    before = venv.files()
    said = venv.command("run", "--", venv.exe, tmp_path / "job.py", PYTHONPATH=str(tmp_path))
    assert said.split()[:2] == ["applied", "ran"] and venv.files() == before
    assert venv.command("run", "--", venv.exe, "-c", STATE, TORCHSHIMS_DISABLE="1") == "disabled\n"


def test_run_starts_a_python_without_torchshims(venv, tmp_path):
    other = Venv(tmp_path / "other")
    other.link.unlink()
    assert venv.command("run", "--", other.exe, "-c", "print('started')") == "started\n"


def test_run_passes_on_status_and_signals(venv):
    venv.command("run", "--", "sh", "-c", "exit 7", status=7)
    venv.command("run", "--", "sh", "-c", "kill -PIPE $$", status=-signal.SIGPIPE)
    assert "cannot run no-such-command" in venv.command("run", "--", "no-such-command", status=127)
    assert "give a command" in venv.command("run", status=2)
    waiting = "trap 'exit 9' TERM; echo ready; for i in $(seq 100); do sleep 0.1; done"
    with subprocess.Popen([venv.exe, "-m", "torchshims", "run", "sh", "-c", waiting], stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        child.terminate()
    assert child.returncode == 9
