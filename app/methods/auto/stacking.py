"""Weighs the ensemble's members, and calibrates their sum, on scores that they made out of fold."""

from typing import NamedTuple

import numpy as np

from app.kernels import Array

_TRUST_IN_PRIOR = 4.0  # nats, for moving all the weight from one member to another
_LEAST_SPREAD = 0.02  # of the logits: a useless model still ranks, and stays at the prevalence


class Blend(NamedTuple):
    weights: Array
    intercepts: Array
    shares: Array  # of the members, once each is calibrated
    loss: float  # a mean, in nats


def blend(members: list[Array], label: Array, prior: Array) -> Blend:
    """Each member is logits, examples by classes. Few examples leave the shares near their `prior`."""
    spreads = np.array([_centred(member).std() + 1e-9 for member in members])
    unit = np.stack([_centred(member) / spread for member, spread in zip(members, spreads, strict=True)])
    slopes = np.array([_fit(one[None], label, np.ones(1), 0, _LEAST_SPREAD)[0][0] for one in unit])
    shares = _fit(unit * slopes[:, None, None], label, prior, _TRUST_IN_PRIOR / 2, 0)[0] if len(unit) > 1 else prior
    shares = np.where(shares >= 0.05 * shares.max(), shares + 1e-9, 0)  # not worth its time in serving
    shares /= shares.sum()
    [scale], _, loss = _fit(np.tensordot(shares * slopes, unit, 1)[None], label, np.ones(1), 0, 0.1)
    weights = scale * shares * slopes / spreads
    intercepts = _fit(np.tensordot(weights, members, 1)[None], label, np.ones(1), 0, 1, 1)[1]
    return Blend(weights, intercepts, shares, loss)


def _centred(logits: Array) -> Array:
    logits = logits - logits.mean(axis=0)
    return logits - logits.mean(axis=1, keepdims=True)


def _fit(
    members: Array, label: Array, start: Array, pull: float, least: float, most: float | None = None
) -> tuple[Array, Array, float]:
    """Softmax regression with one weight a member, pulled towards `start`."""
    from scipy.optimize import minimize
    from scipy.special import log_softmax

    count, counts = len(members), np.bincount(label)
    # Platt's targets: each class is one example short of certain, so a perfect split gives finite weights.
    targets = (np.diag(counts) + (counts + 1) / (counts + 1).sum()) / (counts + 1)[:, None]
    targets, flat = np.ascontiguousarray(targets[label].T), members.transpose(0, 2, 1).reshape(count, -1)

    def loss(point: Array) -> tuple[float, Array]:
        logs = log_softmax((point[:count] @ flat).reshape(targets.shape) + point[count:, None], axis=0)
        error, away = np.exp(logs) - targets, point[:count] - start
        slope = np.append(flat @ error.ravel() + 2 * pull * away, error.sum(axis=1))
        return (pull * away @ away - (targets * logs).sum()) / len(label), slope / len(label)

    bounds = [(least, most)] * count + [(None, None)] * len(counts)
    found = minimize(loss, np.append(start, np.log(counts / len(label))), jac=True, bounds=bounds)
    return found.x[:count], found.x[count:], float(found.fun)
