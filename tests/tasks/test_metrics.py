import pytest
import torch
from sklearn.metrics import average_precision_score, roc_auc_score

from allin_fast.data.readers.ogb import evaluator
from allin_fast.tasks.metrics import measure


def test_ranking_metrics_agree_with_their_owners():
    y, scores = (torch.arange(400) < 100).double(), torch.randint(30, (400,)).double()
    scores += 8 * y
    both = {"y_pred_pos": scores[:100], "y_pred_neg": scores[100:]}
    shared = both | {"y_pred_neg": scores[100:].expand(100, -1)}
    expected = {
        "rocauc": roc_auc_score(y, scores),
        "ap": average_precision_score(y, scores),
        "hits@20": evaluator("ogbl-ddi").eval(both)["hits@20"],
        "mrr": evaluator("ogbl-citation2").eval(shared)["mrr_list"].mean().item(),
    }
    for metric, value in expected.items():
        assert measure(metric, y[:, None], scores[:, None]) == pytest.approx(value)
