"""The study's methods in plain words, with their references, for a paper."""

from tensorhuber.report.results import Results

REFERENCES = {
    "Ollila & Kim, 2022": "Robust tensor regression with applications in imaging. EUSIPCO, 887–891.",
    "Zhou et al., 2013": "Tensor regression with applications in neuroimaging data analysis. JASA 108, "
    "540–552.",
    "Breiman, 1996": "Stacked regressions. Machine Learning 24, 49–64.",
    "Rahimi & Recht, 2007": "Random features for large-scale kernel machines. NeurIPS 20.",
    "Rousseeuw & Van den Bossche, 2018": "Detecting deviating data cells. Technometrics 60, 135–145.",
    "Haufe et al., 2014": "On the interpretation of weight vectors of linear models in multivariate "
    "neuroimaging. NeuroImage 87, 96–110.",
    "Freedman & Lane, 1983": "A nonstochastic interpretation of reported significance levels. "
    "Journal of Business & Economic Statistics 1, 292–298.",
    "Nichols & Holmes, 2002": "Nonparametric permutation tests for functional neuroimaging: a primer with "
    "examples. Human Brain Mapping 15, 1–25.",
}
FORMS = {
    "auto": "a blend of smooth, sharp-edged and low-rank maps, weighted by their errors on held-out samples "
    "(Breiman, 1996)",
    "smooth": "a smooth map, whose smoothness was chosen on held-out samples",
    "sharp": "a map of regions with sharp edges, under a total-variation penalty chosen on held-out samples",
    "cp": "a map of low rank in Kruskal form (Zhou et al., 2013)",
    "tucker": "a map of low rank in Tucker form",
    "ktr-hub": "a map of low rank, fitted together with the scale under Huber's loss (Ollila & Kim, 2022)",
    "ktr-ls": "a map of low rank, fitted by least squares (Zhou et al., 2013)",
}
STEPS = {
    "snv": "the standard normal variate",
    "msc": "multiplicative scatter correction",
    "d1": "a first Savitzky-Golay derivative",
    "d2": "a second Savitzky-Golay derivative",
}
LOSSES = {
    "auto": "Responses that the other samples contradicted were given little weight.",
    "huber": "The loss was Huber's.",
    "student": "The noise was taken to follow Student's t.",
    "poisson": "The response was modelled as a Poisson count with a log link.",
    "quantile": "The model predicted a quantile of the response.",
}


def methods(results: Results) -> tuple[str, list[str]]:
    """The paragraph, and the works that it cites."""
    text = " ".join(filter(None, _sentences(results)))
    return text, [f"{name}. {work}" for name, work in sorted(REFERENCES.items()) if name in text]


def _sentences(results: Results) -> list[str]:
    summary, model, noun = results.summary, results.model, results.noun
    covariates, confounds = (
        ", ".join(dict.fromkeys(name.split("=")[0] for name in summary[kind]))
        for kind in ("covariates", "confounds")
    )
    sentences = [
        f"We predicted {', '.join(summary['responses'])} from {summary['n_samples']} {noun} of "
        f"{' × '.join(map(str, summary['shape']))} cells with tensorhuber "
        f"{summary['versions']['tensorhuber']}.",
        f"They were preprocessed by {' and then '.join(STEPS[step] for step in model._preprocessing.steps)}."
        if model._preprocessing
        else "",
        f"The weights were {FORMS[results.method]}.",
        f"They were held back by a {model.penalty} penalty." if getattr(model, "penalty", None) else "",
        "A smooth function of up to 64 projections was added where it predicted better (Rahimi & Recht, "
        "2007)." * getattr(model, "nonlinear", False),
        LOSSES.get(model.loss, "") * hasattr(model, "blend_"),
        "Missing cells were filled and deviating cells replaced, by rules learned from the training "
        f"{noun} alone (Rousseeuw & Van den Bossche, 2018)." * getattr(model, "screen", False),
        f"The covariates ({covariates}) entered the model too." * bool(covariates),
        f"The fit and the scores were adjusted for the confounds ({confounds})." * bool(confounds),
        "Weights were turned into patterns for interpretation (Haufe et al., 2014).",
    ]
    for test in results.leading[:1]:
        sentences += [
            f"Performance was measured on {test.split.name}, with all tuning repeated in each fold.",
            "No training window shared a pixel with a test window." * (results.study.scene is not None),
            "The AUC compares samples within a fold." * (test.measure == "AUC"),
            "The capped RMSE counts no error for more than four robust deviations of the response."
            * (test.measure == "capped RMSE"),
            f"The p-value is that of {results.n_permutations} permutations of the adjusted, bounded response "
            "(Freedman & Lane, 1983), for the best of several ridge predictors and single cells."
            * bool(results.n_permutations),
        ]
    if results.significance:
        sentences.append(
            "Each cell was tested for an association with the adjusted, bounded response, and the "
            "family-wise "
            f"error was held at 5% by the largest statistic in {results.n_permutations} permutations "
            "(Nichols & Holmes, 2002)."
        )
        sentences.append("Permutations respected the groups." * (results.samples.groups is not None))
    return sentences
