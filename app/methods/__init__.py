"""The methods. One that is listed here can be trained and served, and the contract tests run on it."""

from app.methods.auto.model import AutoCompletion, AutoPriority, AutoRisk, AutoTrend
from app.methods.contract import Method
from app.methods.priority.knn import NearestNeighbours
from app.methods.priority.lstm import Lstms
from app.methods.smile.model import Smile
from app.methods.tirp.model import Fcpm, Scpm
from app.methods.trinf.model import Trinf

METHODS: dict[str, type[Method]] = {
    "auto-ade-risk": AutoRisk,
    "auto-completion": AutoCompletion,
    "auto-priority": AutoPriority,
    "auto-lab-trend": AutoTrend,
    "smile": Smile,
    "fcpm": Fcpm,
    "scpm": Scpm,
    "knn": NearestNeighbours,
    "lstm": Lstms,
    "trinf": Trinf,
}
AUTO = {method.task: name for name, method in METHODS.items() if name.startswith("auto-")}
