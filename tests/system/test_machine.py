from freshsweep.system import machine


def test_the_cgroups_quota_and_slurms_allocation_limit_the_cpus(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: range(64))
    assert machine.usable_cpus() == 64
    (tmp_path / "cpu.max").write_text("800000 100000\n")
    assert machine.usable_cpus() == 8
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "3")
    assert machine.usable_cpus() == 3
