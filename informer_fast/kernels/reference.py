"""The definition as a backend, for any device and dtype."""

from informer_fast.kernels.arguments import Options
from informer_fast.kernels.definition import Definition
from informer_fast.kernels.problem import Gradients, Inputs, Outputs, Plan


class Kernels:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        fill = "mean" if plan.mean_fill else "sum"
        self.options = Options(
            scale=plan.scale, masked=plan.masked, masked_fill=fill, dropout_p=plan.dropout_p
        )

    def forward(self, inputs: Inputs, outputs: Outputs) -> None:
        call = Definition(inputs, self.options)
        outputs.selected.copy_(call.select(self.plan.n_top, self.plan.n_sample))
        outputs.out.copy_(call.attend(outputs.selected))
        outputs.lse.zero_()  # the backward pass has no use for it

    def backward(self, inputs: Inputs, outputs: Outputs, grads: Gradients) -> None:
        results = Definition(inputs, self.options).gradients(outputs.selected, grads.out)
        for grad, result in zip(grads[1:], results, strict=True):
            grad.copy_(result)
