"""Small recurrent models, trained on your own text: a language model, a classifier, a tagger or a translator.

Start with `help(charlm.train)` and `help(charlm.load)`. docs/python.md lists every public name.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from charlm.errors import CharlmError as CharlmError
from charlm.version import __version__ as __version__

# Each module is imported on first use, because every command would pay for an import here.
_NAMES = {
    "jobs.auditing": ("Audited", "audit"),
    "jobs.classifying": ("classify",),
    "jobs.comparing": ("Compared", "compare"),
    "jobs.exporting": ("export",),
    "jobs.filtering": ("filter",),
    "jobs.formats": ("format_scores",),
    "jobs.gradient_flow": ("Gradient", "gradients"),
    "jobs.outliers": ("Outlier", "outliers"),
    "jobs.reranking": ("Choice", "Reranked", "rerank"),
    "kinds": ("load",),
    "kinds.classifier.model": ("Classifier",),
    "kinds.inspection": ("Inspection",),
    "kinds.language.incremental": ("TextState",),
    "kinds.language.model": ("LanguageModel",),
    "kinds.language.results": (
        "Completed",
        "Completion",
        "Corrected",
        "Edit",
        "Perplexity",
        "Prediction",
        "Sample",
        "Score",
        "Step",
    ),
    "kinds.supervised.labelling": ("Classified",),
    "kinds.supervised.model": ("Confusion", "Evaluation", "LabelFigures", "Threshold"),
    "kinds.tagger.model": ("Span", "Tagged", "Tagger"),
    "kinds.train": ("Interrupted", "train"),
    "kinds.translator.model": ("Hypothesis", "Translation", "Translator"),
    "layers.tracing": ("LayerTrace",),
}
_MODULES = {name: module for module, names in _NAMES.items() for name in names}

if TYPE_CHECKING:
    from charlm.jobs.auditing import Audited as Audited
    from charlm.jobs.auditing import audit as audit
    from charlm.jobs.classifying import classify as classify
    from charlm.jobs.comparing import Compared as Compared
    from charlm.jobs.comparing import compare as compare
    from charlm.jobs.exporting import export as export
    from charlm.jobs.filtering import filter as filter
    from charlm.jobs.formats import format_scores as format_scores
    from charlm.jobs.gradient_flow import Gradient as Gradient
    from charlm.jobs.gradient_flow import gradients as gradients
    from charlm.jobs.outliers import Outlier as Outlier
    from charlm.jobs.outliers import outliers as outliers
    from charlm.jobs.reranking import Choice as Choice
    from charlm.jobs.reranking import Reranked as Reranked
    from charlm.jobs.reranking import rerank as rerank
    from charlm.kinds import load as load
    from charlm.kinds.classifier.model import Classifier as Classifier
    from charlm.kinds.inspection import Inspection as Inspection
    from charlm.kinds.language.incremental import TextState as TextState
    from charlm.kinds.language.model import LanguageModel as LanguageModel
    from charlm.kinds.language.results import Completed as Completed
    from charlm.kinds.language.results import Completion as Completion
    from charlm.kinds.language.results import Corrected as Corrected
    from charlm.kinds.language.results import Edit as Edit
    from charlm.kinds.language.results import Perplexity as Perplexity
    from charlm.kinds.language.results import Prediction as Prediction
    from charlm.kinds.language.results import Sample as Sample
    from charlm.kinds.language.results import Score as Score
    from charlm.kinds.language.results import Step as Step
    from charlm.kinds.supervised.labelling import Classified as Classified
    from charlm.kinds.supervised.model import Confusion as Confusion
    from charlm.kinds.supervised.model import Evaluation as Evaluation
    from charlm.kinds.supervised.model import LabelFigures as LabelFigures
    from charlm.kinds.supervised.model import Threshold as Threshold
    from charlm.kinds.tagger.model import Span as Span
    from charlm.kinds.tagger.model import Tagged as Tagged
    from charlm.kinds.tagger.model import Tagger as Tagger
    from charlm.kinds.train import Interrupted as Interrupted
    from charlm.kinds.train import train as train
    from charlm.kinds.translator.model import Hypothesis as Hypothesis
    from charlm.kinds.translator.model import Translation as Translation
    from charlm.kinds.translator.model import Translator as Translator
    from charlm.layers.tracing import LayerTrace as LayerTrace
else:
    # Hidden from type checkers, which would otherwise accept any misspelt name.
    __all__ = ["CharlmError", "__version__", *sorted(_MODULES.keys() - {"filter"})]  # filter would shadow the builtin

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'charlm' has no attribute {name!r}")
        return getattr(import_module(f"charlm.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return [*globals(), *_MODULES]
