"""Each switch that a user sets is carried by `optimize`, and seen by the audit."""

PROGRAM = """
import os, pickle, torch
from freshsweep.audit.attribution import Attribution
from freshsweep.audit.probe import Audit
from freshsweep.audit.probes.torch_state import TorchFlags
from freshsweep.system.torch_switches import apply_flags, read_flags

def in_a_child(work):
    if os.fork() == 0:
        work()
        os._exit(0)
    assert os.wait()[1] == 0

def caller():
    exec(setting)
    pickle.dump(read_flags(), open("flags", "wb", buffering=0))

def worker():
    flags, doubts = pickle.load(open("flags", "rb"))
    apply_flags(flags, doubts)
    assert read_flags() == (flags, []) and not doubts, setting
    audit = Audit(0, True, False, doubts, Attribution(caller, is_a_librarys=False))
    print(*{found.where for found in probe.check(audit)}, flush=True)
    assert not doubts

probe, backends = TorchFlags(), torch.backends
for setting in SETTINGS:
    in_a_child(caller)
    in_a_child(worker)
"""
SETTINGS = {
    "torch.set_default_dtype(torch.float64)": "torch.set_default_dtype",
    "torch.set_default_device('meta')": "torch.set_default_device",
    "torch.set_grad_enabled(False)": "torch.set_grad_enabled",
    "torch.set_anomaly_enabled(True)": "torch.autograd.set_detect_anomaly",
    "torch.set_deterministic_debug_mode('warn')": "torch.use_deterministic_algorithms",
    "torch.set_flush_denormal(True)": "torch.set_flush_denormal",
    "torch.set_float32_matmul_precision('medium')": "torch.set_float32_matmul_precision",
    "backends.cuda.matmul.allow_tf32 = True": "torch.set_float32_matmul_precision",
    "backends.cudnn.allow_tf32 = False": "torch.backends.cudnn.allow_tf32",
    "backends.cudnn.benchmark = True": "torch.backends.cudnn.benchmark",
    "backends.mkldnn.enabled = False": "torch.backends.mkldnn.enabled",
    "backends.cuda.enable_math_sdp(False)": "torch.nn.attention.sdpa_kernel",
    "backends.cuda.matmul.allow_fp16_accumulation = True": (
        "torch._C._set_cublas_allow_fp16_accumulation"
    ),
}


def test_a_switch_is_carried_and_named(cli):
    done = cli.python("-c", f"SETTINGS = {list(SETTINGS)}\n{PROGRAM}")
    assert done.stdout.splitlines() == list(SETTINGS.values()), done.stderr
    assert done.returncode == 0, done.stderr
