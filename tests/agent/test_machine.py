"""GPUs and cgroups."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import psutil
import pytest

from makeway.agent import cgroups
from tests.support.daemon import is_running, wait_until

SHOW_GPUS = ["sh", "-c", "echo $CUDA_VISIBLE_DEVICES"]


@pytest.mark.skipif(not shutil.which("cc"), reason="the stand-in for NVIDIA's library needs a C compiler")
def test_gpus_are_detected_and_a_lost_one_is_left_out(lab):
    source = Path(__file__).with_name("fake_nvml.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", lab.folder / "libnvidia-ml.so.1", source], check=True)
    agent = lab.agent(resources="disk=1", env={"LD_LIBRARY_PATH": str(lab.folder)})
    spec = lab.client.get_node("n1").spec
    machine = {"cpu": len(os.sched_getaffinity(0)), "memory": psutil.virtual_memory().total}
    assert (spec.resources, spec.labels) == (machine | {"gpu": 3, "disk": 1}, {"model": "H100-80GB-HBM3"})
    assert lab.makeway("run", "--gpu", 3, "--constraint", "model=H100-80GB-HBM3", *SHOW_GPUS).stdout == "0,1,2\n"

    (lab.shared / "lost1").touch()
    wait_until(lambda: lab.client.get_node("n1").spec.unhealthy == {"gpu": (1,)})
    assert lab.makeway("run", "--gpu", 2, *SHOW_GPUS).stdout == "GPU-0,GPU-2\n"
    agent.kill()
    (lab.shared / "lost0").touch()
    agent.start()
    assert lab.client.get_node("n1").spec.unhealthy == {"gpu": (0, 1)}


def test_an_operator_takes_gpus_out(lab):
    lab.agent("n1", "--unhealthy", "gpu=0", resources="cpu=1,gpu=3")
    lab.makeway("nodes", "add", "n1", "--gpu", 3, "--unhealthy", "gpu=1")
    assert lab.makeway("run", "--gpu", 1, *SHOW_GPUS).stdout == "2\n"
    arguments = lab.agent("n2", "--unhealthy", "gpu=7", start=False).arguments
    assert "unhealthy.gpu is [7]" in lab.makeway(*arguments, status=1).stderr


@pytest.fixture
def cgroup(lab):
    """One of the test's own, inside the one that the test runs in."""
    own = cgroups.own_cgroup()
    if own is None or not cgroups.is_writable(own):
        pytest.skip("there is no writable cgroup v2")
    (ours := own / lab.folder.name).mkdir()
    yield ours
    cgroups.Cgroup(str(ours)).kill()
    wait_until(lambda: cgroups.Cgroup(str(ours)).remove() or not ours.exists())


def test_a_cgroup_holds_what_hides_from_a_killed_supervisor(lab, cgroup):
    (agents_own := cgroup / "agent").mkdir()
    agent = lab.agent(start=False)
    agent.arguments = [word for word in agent.arguments if word not in ("--cgroup", "none")]
    agent.start(preexec_fn=cgroups.Cgroup(str(agents_own)).join)
    assert re.search(f"/{cgroup.name}/(agent/)?makeway-1-", lab.makeway("run", "cat", "/proc/self/cgroup").stdout)
    lab.submit("hiding", "setsid env -i sh -c 'echo $$ > child; exec sleep 600' & wait")
    [child] = lab.lines("child", 1)
    agent.supervisors()[0].kill()
    assert "its supervisor was killed" in lab.ended("hiding").reason
    assert not is_running(child) and not list(cgroup.rglob("makeway-*"))


def test_memory_is_limited(lab, cgroup):
    if "memory" not in cgroups.enable_controllers(cgroup):
        pytest.skip("the cgroup has no memory controller")
    lab.agent("n1", "--cgroup", cgroup)
    result = lab.makeway("run", "--memory", "32Mi", *lab.python("b'x' * 2**28"), status=137)
    assert "ran out of memory" in result.stderr


def test_limits_are_written_as_the_kernel_reads_them(tmp_path):
    files = {name: tmp_path / name for name in ("cpu.max", "memory.max", "memory.swap.max", "memory.events")}
    for file in files.values():
        file.write_text("low 0\noom_kill 1\n")
    (cgroup := cgroups.Cgroup(str(tmp_path))).create(cpu=1.5, memory=2**30)
    assert [file.read_text() for file in files.values()][:3] == ["150000 100000", "1073741824", "0"]
    assert cgroup.ran_out_of_memory
