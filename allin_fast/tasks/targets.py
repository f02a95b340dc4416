"""Labels as the model sees them: encoding, loss, predictions and the metric."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ..data.dataset import Dataset, Task
from ..errors import InputError

_MANY_CLASSES = 50


@dataclass(frozen=True)
class Targets:
    """Fitted on training labels alone, so that no other label can affect a prediction."""

    task: Task
    metric: str
    classes: list[int]  # the class of each output, for the task "classes"
    mean: list[float]  # of each task; regression outputs are z-scores
    deviation: list[float]

    @staticmethod
    def fit(dataset: Dataset, train: Tensor) -> "Targets":
        y = dataset.y[train]
        if dataset.task != "regression" and len(y[~y.isnan()].unique()) < 2:
            raise InputError(f"{dataset.name}: the training labels are all of one class")
        if dataset.task == "classes":
            if (count := len(y.unique())) > max(_MANY_CLASSES, len(y) / 2):
                raise InputError(
                    f"{dataset.name} has {count} classes among {len(y)} training labels. Are they "
                    "ids? For numbers, pass --task regression."
                )
            return Targets(dataset.task, dataset.metric, y.unique().tolist(), [], [])
        mean, deviation = torch.zeros(y.shape[1]), torch.ones(y.shape[1])
        if dataset.task == "regression":
            mean = y.double().nanmean(0).nan_to_num(0)
            deviation = (y - mean).square().nanmean(0).sqrt()
            deviation = deviation.where(deviation > 0, 1)
        return Targets(dataset.task, dataset.metric, [], mean.tolist(), deviation.tolist())

    @property
    def width(self) -> int:
        return len(self.classes or self.mean)

    def encode(self, y: Tensor) -> Tensor:
        """Training labels as what `loss` takes."""
        if self.task == "classes":
            return torch.searchsorted(torch.tensor(self.classes), y)
        mean, deviation = torch.tensor([self.mean, self.deviation], dtype=torch.float64)
        return ((y - mean) / deviation).float()

    def as_features(self, encoded: Tensor) -> Tensor:
        if self.task == "classes":
            return nn.functional.one_hot(encoded, self.width).float()
        return (2 * encoded - 1 if self.task == "binary" else encoded).nan_to_num(0)

    @staticmethod
    def count(encoded: Tensor) -> int:
        """The labels that are known."""
        return int((~encoded.isnan()).sum())

    def loss(self, outputs: Tensor, encoded: Tensor, count: float | None = None) -> Tensor:
        """The mean over these labels, or their share of the mean over `count`."""
        outputs = outputs.to(torch.promote_types(outputs.dtype, torch.float32))
        if self.task == "classes" and count is None:
            return nn.functional.cross_entropy(outputs, encoded)
        if self.task == "classes" and count is not None:
            return nn.functional.cross_entropy(outputs, encoded, reduction="sum") / count
        function = nn.functional.l1_loss if self.metric == "mae" else nn.functional.mse_loss
        if self.task == "binary":
            function = nn.functional.binary_cross_entropy_with_logits  # type: ignore[assignment]
        is_known = ~encoded.isnan()
        losses = function(outputs, encoded.nan_to_num(0).to(outputs.dtype), reduction="none")
        return (losses * is_known).sum() / (is_known.sum() if count is None else count)

    def decode(self, outputs: Tensor) -> Tensor:
        """[rows, tasks] on the CPU: classes, probabilities or values."""
        if self.task == "classes":
            return torch.tensor(self.classes)[outputs.argmax(1, keepdim=True).cpu()]
        outputs = outputs.cpu().double()
        mean, deviation = torch.tensor([self.mean, self.deviation], dtype=torch.float64)
        return outputs.sigmoid() if self.task == "binary" else outputs * deviation + mean
