"""The glossary. Each page of the site ends with the definitions of the terms that it uses."""

import re

from eitbench.metrics.registry import METRICS

_METRIC_DEFINITIONS = {
    metric.label: f"{metric.description[0].upper()}{metric.description[1:]}."
    for metric in METRICS.values()
    if metric.formula
}
GLOSSARY = _METRIC_DEFINITIONS | {
    "EIT": "Electrical impedance tomography: reconstructing the conductivity within a body from "
    "currents and voltages at its boundary.",
    "DtN": "The Dirichlet-to-Neumann matrix, which maps boundary voltages to boundary currents. "
    "A reading is one of its elements.",
    "phantom": "A synthetic conductivity, whose measurements are simulated.",
    "mask": "The subset of the readings that a method observes.",
    "entry": "The unit that is scored: a method, or a pipeline.",
    "reconstructor": "A method that computes an image from readings.",
    "completer": "A method that predicts the readings that a mask hides.",
    "pipeline": "A completer followed by a reconstructor, written with a + between them. If no "
    "reading is hidden, only the reconstructor runs.",
    "variant": "A named change of a method's settings, written after a colon.",
    "preset": "The size of a network and its training: quick takes minutes on one core, standard "
    "several times as long, and paper is as published. Methods without a network have none.",
    "floor": "A trivial baseline that ignores the measurements: background predicts 1 everywhere, "
    "and mean predicts the mean training image.",
    "seed": "The random seed of a run. A row with one seed is assumed to have the median relative "
    "standard deviation of its entry's rows with several seeds or, without any, of all such rows.",
    "posterior": "A prediction that consists of several draws. Their mean gets the usual scores, "
    "and their spread is their standard deviation.",
    "standard core": "One core of an AMD EPYC (Zen 5). Each run times a fixed calibration "
    "workload, by which its cost is scaled to that core.",
    "unscaled": "Timed without a calibration of the processor, so the cost is not comparable.",
    "GPU": "Run on a graphics card, possibly a shared one, so the cost is not comparable.",
    "verified": "A maintainer has run the code on the test set and, for simulated data, on a newly "
    "drawn test set.",
    "self-reported": "Submitted by its authors, and not yet run by a maintainer.",
    "older code": "Produced by an earlier version of the method: a lower declared version of a "
    "built-in method, or earlier source files of any other.",
    "yours": "From your own workspace, and not published.",
    "Pareto front": "The entries that no other entry beats in both score and cost.",
}
_TERM_PATTERN = re.compile(
    rf"\b({'|'.join(re.escape(term) for term in sorted(GLOSSARY, key=len, reverse=True))})s?\b",
    re.IGNORECASE,
)


def find_terms(html: str) -> dict[str, str]:
    """Return the part of `GLOSSARY` that occurs in the prose of `html`, in singular or plural."""
    prose = re.sub(r"(?s)<(select|pre|code)\b.*?</\1>|<[^>]*>", " ", html)
    used = {term.lower() for term in _TERM_PATTERN.findall(prose.replace("entries", "entry"))}
    return {term: definition for term, definition in GLOSSARY.items() if term.lower() in used}
