"""SHAP values of one class against the average class.

XGBoost gives every class's at once, at a cost that grows with the square of their number. The values add up over
trees, so two models with one output each are enough: the class's own trees, and all of them.
"""

import json
from typing import Any

import numpy as np
import xgboost
from numpy.typing import NDArray


class Contributions:
    def __init__(self, trees: xgboost.Booster) -> None:
        self._saved: dict[str, Any] = json.loads(trees.save_raw("json"))
        model = self._saved["learner"]["gradient_booster"].pop("model")
        by_class: dict[int, list[Any]] = {}
        for target, tree in zip(model["tree_info"], model["trees"], strict=True):
            by_class.setdefault(target, []).append(tree)
        self._all = self._summed(model["trees"])
        self._own = {target: self._summed(own) for target, own in by_class.items()}

    def toward(self, target: int, row: NDArray[np.float32]) -> NDArray[np.float32]:
        table = xgboost.DMatrix(row[None])
        own, total = (each.predict(table, pred_contribs=True)[0, :-1] for each in (self._own[target], self._all))
        return np.asarray(own - total / len(self._own), np.float32)

    def _summed(self, trees: list[Any]) -> xgboost.Booster:
        learner = self._saved["learner"]
        model = {
            "gbtree_model_param": {"num_parallel_tree": "1", "num_trees": str(len(trees))},
            "trees": [tree | {"id": number} for number, tree in enumerate(trees)],
            "tree_info": [0] * len(trees),
            "iteration_indptr": list(range(len(trees) + 1)),
        }
        one_output = learner | {
            "gradient_booster": {"name": "gbtree", "model": model},
            "learner_model_param": learner["learner_model_param"] | {"num_class": "0", "base_score": "[0]"},
            "objective": {"name": "reg:squarederror", "reg_loss_param": {}},
        }
        return xgboost.Booster(model_file=bytearray(json.dumps(self._saved | {"learner": one_output}), "ascii"))
