"""10-fold accuracy on the SMILE paper's six sets, through the command"""

from statistics import mean

from benchmarks.bench import SEQUENCES, by, header, row

PUBLISHED = {"auslan2": 0.485, "blocks": 1, "context": 0.988, "hepatitis": 0.831, "pioneer": 0.988, "skating": 0.977}


def run(bench):
    header("", *SEQUENCES, "mean")
    for method in ("auto", "smile"):
        results = [bench.filled(data_set).train(by(method, spec)) for data_set, spec in SEQUENCES.values()]
        found = [result["evaluation"]["accuracy"] for result in results]
        row(method, *(f"{figure:.3f}" for figure in (*found, mean(found))))
    row("SMILE, published", *(f"{figure:.3f}" for figure in (*PUBLISHED.values(), mean(PUBLISHED.values()))))
