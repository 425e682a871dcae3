"""Writing a model as one ONNX file."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from charlm.errors import CharlmError
from charlm.jobs.arguments import ModelLike, as_model, is_path
from charlm.jobs.outputs import check_output, require
from charlm.kinds.language.modelfile import ModelParts
from charlm.options import Options, option
from charlm.storage import container
from charlm.text import tokenizers
from charlm.text.files import PathLike, as_path
from charlm.version import __version__


@dataclass(frozen=True, kw_only=True)
class ExportOptions(Options):
    overwrite: bool = option(False, "Replace the output if it exists.")


def export(model: ModelLike, output: PathLike, **options: Any) -> None:
    """Write the model as an ONNX file. An existing file is replaced only with `overwrite=True`."""
    settings, path = ExportOptions.from_keywords(options), Path(as_path(output))
    require("onnx", "Export")
    parts = as_model(model)._parts
    if is_path(model) and path.is_file() and path.samefile(model):
        raise CharlmError(f"{path} is the model itself, and stays unchanged. Choose another name, such as model.onnx.")
    check_output(path, settings.overwrite)
    container.write_bytes(path, _serialized(parts))


def _serialized(parts: ModelParts) -> bytes:
    from onnx import checker, helper

    from charlm.jobs.onnx_graph import OPSET, build_graph

    # Protobuf cannot so much as count the bytes of a larger message. gru-simple gains a third gate.
    architecture = parts.architecture
    added = architecture.ngram_slots + architecture.recurrent_parameters // 2 * (architecture.cell == "gru-simple")
    added += 2 * architecture.recall_entries
    if 4 * (architecture.parameters + added) > 0.9 * checker.MAXIMUM_PROTOBUF:
        raise CharlmError("This model would be near or over ONNX's limit of 2 GiB for one file. Train a smaller one.")
    model = helper.make_model_gen_version(
        build_graph(architecture, parts.tensors),
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="charlm",
        producer_version=__version__,
    )
    tokenizer = parts.tokenizer
    metadata = {
        "tokenizer": tokenizers.to_json(tokenizer),
        "vocabulary": [tokenizer.label(token) for token in range(tokenizer.size)],
        "corpus": {"unit": parts.corpus.unit, "carry": parts.corpus.carry},
    }
    helper.set_model_props(model, {key: json.dumps(value) for key, value in metadata.items()})
    data: bytes = model.SerializeToString()
    return data
