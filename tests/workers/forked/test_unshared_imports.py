"""An import that workers cannot share: its finding, its libraries, and the spares that run it."""

import pytest

from freshsweep.system import nvml
from tests.support.bench import Bench, module_plan
from tests.support.libraries import SLOW, THREAD, install, is_preloaded
from tests.support.waiting import until

SOURCE = f"""import os, torch, slow
{THREAD}
KEPT = []
with open(os.path.join(os.path.dirname(__file__), "imports"), "a") as file:
    print(os.getpid(), file=file)
"""


def importers(bench):
    return (bench.folder / "imports").read_text().split()


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    with Bench(module_plan(folder, SOURCE), **install(folder, slow=SLOW)) as bench:
        for _ in range(3):
            bench.run()
        yield bench


def test_its_libraries_are_shared_all_the_same(bench):
    assert is_preloaded(bench, "slow")


def test_spares_import_while_a_trial_runs(bench):
    waiting = bench.start("while not os.path.exists('go'): time.sleep(0.01)\nprint(os.getpid())")
    trials = len(list((bench.folder / "trials").iterdir())) + 1
    until(lambda: len(importers(bench)) > trials + 1)  # The first template imported it too.
    (bench.folder / "go").touch()
    assert bench.finish(waiting).lines[0] in importers(bench)


def test_a_spare_in_a_hurry_still_names_what_the_trial_left(bench):
    (bench.folder / "late.py").write_text(
        "import torch, train\n"
        "def leak():\n"
        "    train.KEPT.append(torch.ones(1000))\n"
        "    torch.nn.functional.relu = abs\n"
    )
    findings = bench.run("import late; late.leak()").result.measured.findings
    assert {"train.KEPT", "torch.nn.functional.relu"} <= {finding.where for finding in findings}


def test_an_import_that_rewrites_a_file_never_runs_beside_a_trial(tmp_path):
    source = f"import os, pathlib\n{THREAD}\nFILE = pathlib.Path(__file__).with_name('owner')\n"
    source += "FILE.write_text(f'{os.getpid():10}')\n"
    with Bench(module_plan(tmp_path, source)) as bench:
        code = "time.sleep(0.3); print(int(FILE.read_text()) == os.getpid())"
        assert [bench.run(code).lines for _ in range(4)] == [["True"]] * 4


def test_the_finding_names_the_line_or_the_library(tmp_path):
    variables = install(tmp_path, tracker=THREAD, quiet="EVENTS = os.eventfd(0)")
    source = "import os\nimport quiet\nimport tracker\nEVENTS = os.eventfd(0)\n"
    with Bench(module_plan(tmp_path, source), **variables) as bench:
        library, line = bench.run().result.measured.findings
    assert (library.where, line.where) == ("tracker", "train.py:4")
    assert library.detail.startswith("Importing tracker at train.py:3 starts a thread")
    assert "anon_inode" not in line.detail


@pytest.mark.gpu
def test_spares_start_cuda_for_an_import_that_asks_the_card_and_a_trial_that_orders_it(tmp_path):
    code = """
print(torch._C._cuda_hasPrimaryContext(0))
os.environ["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
torch.ones(1, device="cuda")
"""
    source = "import os, torch\ntorch.cuda.get_device_name()\n"
    with Bench(module_plan(tmp_path, source), gpu=True) as bench:
        trials = [bench.run(code) for _ in range(4)]
    assert [trials[0].lines, trials[-1].lines] == [["False"], [str(nvml.cards_are_alike())]]
    (finding,) = (one for one in trials[-1].result.measured.findings if one.kind == "import")
    assert finding.detail.startswith("train.py:2 starts CUDA")
