"""Held-out accuracy on real data, through the command: `auto`, the papers' methods and the baseline

icu-2019 is scored at every hour of the test patients, as the baseline script scores it. The threshold for the
sepsis utility is chosen on a fifth of the training patients, with a second model that has not learned from them.
"""

import subprocess
import sys
import time

import numpy as np
import pandas as pd
from scipy.special import logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, roc_auc_score

from benchmarks.bench import DATA, TASKS, by, header, row

PAPERS = {"ade-risk": ["smile"], "completion": ["fcpm", "scpm"], "priority": ["lstm", "knn"], "lab-trend": ["trinf"]}


def hours_since(event, hours):
    onsets = pd.read_parquet(DATA / "icu-2019/intervals.parquet").query("code == @event").set_index("patient_id")
    return ((hours.as_of - hours.patient_id.map(onsets.start)).dt.total_seconds() / 3600).to_numpy()


def risks(installation, model, hours):
    hours.to_parquet(asked := installation.home / "hours.parquet")
    installation.command("score", model, asked, "--out", scores := installation.home / "scores.parquet")
    with installation.site() as site:
        return pd.read_parquet(scores).p_event.fillna(site.registry.get(model).model.prevalence[0]).to_numpy()


def utility(since_onset, alarm):
    """The 2019 challenge's score: what alarms gain over silence, as a share of the most that they could."""
    late = (since_onset > -6) & (since_onset <= 3)
    gain = np.where(late, (3 - since_onset) / 9 + 2 * (since_onset + 6) / 9, np.fmax((since_onset + 12) / 6, -0.05))
    gain[since_onset > 3] = 0
    return gain[alarm].sum() / gain[(since_onset >= -12) & (since_onset <= 3)].sum()


def on_every_hour(installation, result):
    hours, event = pd.read_parquet(DATA / "icu-2019/hours.parquet"), result["spec"]["cohort"]["event"]["code"][0]
    test = hours[hours.split == "test"]
    test = test if event == "sepsis" else test[~(hours_since(event, test) >= 0)]
    since, risk = hours_since(event, test), risks(installation, result["model"], test)
    happened = since >= -6
    found = {"auroc": roc_auc_score(happened, risk), "auprc": average_precision_score(happened, risk)}
    if event != "sepsis":
        slope = LogisticRegression(C=1e8).fit(logit(risk.clip(1e-6, 1 - 1e-6))[:, None], happened).coef_[0, 0]
        return found | {"calibration_slope": slope}
    # Scores of the patients that a model has learned from would put the threshold too high.
    spec = TASKS["icu-2019, sepsis"][1]
    spec = by(result["method"], spec | {"name": "threshold", "cohort": spec["cohort"] | {"where": {"split": "train"}}})
    other = installation.train(spec)
    with installation.site() as site:
        aside = hours[
            (hours.split == "train") & ~hours.patient_id.isin(site.store.trainings.patients(other["training"]))
        ]
    known, seen = hours_since(event, aside), risks(installation, other["model"], aside)
    threshold = max(np.quantile(seen, np.linspace(0.7, 0.99, 59)), key=lambda cut: utility(known, seen > cut))
    return result["evaluation"] | found | {"utility": utility(since, risk > threshold)}


def run(bench):
    header("task", "method", "AUROC", "AUPRC", "slope", "utility", "the card's baseline", "training", "memory")
    for name, (data_set, spec) in TASKS.items():
        installation = bench.filled(data_set)
        for method in ["auto", *PAPERS[spec["task"]][: 1 if "all tests" in name or "sepsis" in name else None]]:
            result = installation.train(by(method, spec))
            found = on_every_hour(installation, result) if data_set == "icu-2019" else result["evaluation"]
            figures = (
                f"{found[one]:.3f}" if one in found else ""
                for one in ("auroc", "auprc", "calibration_slope", "utility")
            )
            baseline = "{auroc:.3f} / {auprc:.3f}".format(**result["evaluation"]["baseline"])
            row(name, method, *figures, baseline, f"{result['seconds']:.0f} s", f"{result['bytes'] / 2**30:.1f} GiB")
    print()
    for data_sets in (["icu-2019"], ["icu-2012", "icu-drugs", "liver", "thrombosis"]):
        began = time.perf_counter()
        subprocess.run([sys.executable, DATA.parent / "tools/baseline.py", *data_sets], check=True)
        print(f"The baseline script on {', '.join(data_sets)}: {time.perf_counter() - began:.0f} s", flush=True)
