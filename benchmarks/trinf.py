"""TRiNF's cross-validated results on the data's own folds, through the command"""

from benchmarks.bench import examples, header, row


def run(bench):
    header("data", "reduct", "AUROC", "AUPRC", "accuracy", "accuracy at 0.5", "always the commonest", "rules")
    for data_set in ("liver", "thrombosis"):
        for reduct in ("auto", True, False):
            spec = examples(f"reduct-{reduct}", "lab-trend", f"{data_set}/examples.parquet", method="trinf")
            spec["params"] = {"reduct": reduct}
            result = bench.filled(data_set).train(spec)
            at_half = bench.filled(data_set).train(spec | {"name": f"half-{reduct}", "threshold": 0.5})["evaluation"]
            found = result["evaluation"]
            figures = found["auroc"], found["auprc"], found["accuracy"], at_half["accuracy"], found["majority_accuracy"]
            row(
                data_set, str(reduct).lower(), *(f"{figure:.3f}" for figure in figures), len(result["learned"]["rules"])
            )
