"""Training on a GPU gives what training on a CPU gives. cuDNN may round products to TF32, hence the loose bounds."""

import numpy as np
import pytest
import torch
from conftest import CORPORA
from runs import FIXED, MODEL, NAMES, Run, first_step

import charlm
from charlm import CharlmError
from charlm.layers import CELLS
from charlm.training.distributed import Ranks, join

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
ON_GPU = FIXED | {"device": "cuda"}


@needs_gpu
@pytest.mark.filterwarnings("error:RNN module weights")
@pytest.mark.parametrize("carry", [False, True])
@pytest.mark.parametrize("cell", CELLS)
def test_the_gradients_are_the_cpus(cell, carry):
    on_cpu, on_gpu = (
        first_step(Ranks(torch.device(name)), cell=cell, layers=2, carry=carry) for name in ("cpu", "cuda")
    )
    for name, expected in on_cpu.items():
        assert np.linalg.norm(on_gpu[name] - expected) < 0.02 * np.linalg.norm(expected), name


@needs_gpu
@pytest.mark.parametrize("cell", CELLS)
def test_the_model_is_as_good_and_samples_with_no_gpu(cli, cell):
    options = {"cell": cell, "steps": 150}
    on_cpu, on_gpu = Run(**FIXED | options), Run(output=MODEL, **ON_GPU | options)
    assert on_gpu.training["valid"]["bits_per_char"] == pytest.approx(
        on_cpu.training["valid"]["bits_per_char"], rel=0.02
    )
    assert cli("sample", "-m", MODEL, "-n", 3, env={"CUDA_VISIBLE_DEVICES": ""}).stdout.count("\n") == 3


@needs_gpu
@pytest.mark.parametrize("device", ["cuda", "cpu"])
def test_a_run_from_a_gpu_resumes_on_either_device(device):
    whole = Run(steps=40, **ON_GPU)
    Run(steps=40, stop_at=15, output=MODEL, **ON_GPU)
    resumed = Run(output=MODEL, resume=True, device=device)
    assert resumed.losses == pytest.approx({step: whole.losses[step] for step in range(16, 41)}, rel=0.02)


@needs_gpu
@pytest.mark.parametrize(
    ("task", "corpus", "columns"),
    [
        ("classifier", "messages.csv", {"column": "text", "label_column": "topic"}),
        ("tagger", "entities.conll", {}),
        ("translator", "romanisation.tsv", {}),
    ],
)
def test_the_other_kinds_take_the_same_steps(task, corpus, columns):
    options = {"task": task, "steps": 20, "layers": 2, "seed": 1, **columns}
    on_cpu, on_gpu = (Run(CORPORA / corpus, device=name, **options) for name in ("cpu", "cuda"))
    assert on_gpu.losses == pytest.approx(on_cpu.losses, rel=0.02)


@needs_gpu
def test_a_gpu_is_the_default():
    assert charlm.train(NAMES, time="5s").info()["training"]["device"] == "cuda"


def test_cuda_is_refused_where_there_is_none(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    with pytest.raises(CharlmError, match=r"no CUDA GPU.*--device cpu"):
        charlm.train("never opened.txt", device="cuda")


@pytest.mark.parametrize("faulty", ["set_device", "cudnn"])
def test_a_gpu_that_torch_has_no_kernels_for_gives_way_to_the_cpu(monkeypatch, faulty):
    def fail(*arguments):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nAnd more.")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "set_device", fail if faulty == "set_device" else lambda index: None)
    monkeypatch.setattr(torch.Tensor, "cuda", lambda tensor, *device: tensor)
    monkeypatch.setattr(torch.nn.LSTM, "forward", fail)
    notes = []
    with join(None, notes.append) as ranks:
        assert ranks.device.type == "cpu"
    assert "no kernel image" in notes[0].text and "runs on the CPU" in notes[0].text
    with pytest.raises(CharlmError, match=r"no kernel image.*--device cpu"):
        charlm.train(NAMES, device="cuda")
