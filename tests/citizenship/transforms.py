"""Every way of differentiating `f` at `x`, each beside a plainer way to the same answer."""

import torch
from torch import func
from torch.autograd import forward_ad, functional, grad


def along(x):
    """A fixed direction."""
    return torch.arange(x.numel(), dtype=x.dtype, device=x.device).cos().view(x.shape)


def scalar(f):
    return lambda x: (lambda out: (out * along(out)).sum())(f(x))


def finite_difference(f, x, step=1e-6):
    return (f(x + step * along(x)) - f(x - step * along(x))) / (2 * step)


def gradient(f, x, create_graph=False):
    x = x if create_graph else x.detach().requires_grad_()
    return grad(scalar(f)(x), x, create_graph=create_graph)[0]


def as_line(f, x):
    """`f` as a function of two numbers, so that its full Jacobian and Hessian are small."""
    return lambda t: f(x + t.sum() * along(x)), x.new_zeros(2)


def dual_numbers(f, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(f(forward_ad.make_dual(x, along(x)))).tangent


def vectorized_forward(f, x):
    return functional.jacobian(*as_line(f, x), vectorize=True, strategy="forward-mode")[..., 0]


def recorded_backward(f, x):
    """The backward pass of an ordinary call, and a gradient to give it."""
    x = x.detach().requires_grad_()
    out = f(x)
    return lambda g, **options: grad(out, x, g, **options)[0], along(out)


def batched_gradients(f, x):
    backward, g = recorded_backward(f, x)
    return backward(torch.stack([-g, g]), is_grads_batched=True)[1]


def vmapped_backward(f, x):
    backward, g = recorded_backward(f, x)
    return func.vmap(backward)(torch.stack([-g, g]))[1]


def dual_backward(f, x):
    backward, g = recorded_backward(f, x)
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(backward(forward_ad.make_dual(-g, g))).tangent


def per_sample_gradients(f, x):
    return func.vmap(func.grad(scalar(f)), randomness="same")(torch.stack([-x, x]))[1]


def double_backward(f, x):
    x = x.detach().requires_grad_()
    return grad(gradient(f, x, create_graph=True), x, along(x))[0]


def hessian(f, x):
    line, t = as_line(scalar(f), x)
    return func.jacfwd(func.jacrev(line), randomness="same")(t)[0, 1]


def vectorized_hessian(f, x):
    return functional.hessian(*as_line(scalar(f), x), vectorize=True)[0, 1]


def hessian_product(f, x):
    return finite_difference(lambda x: gradient(f, x), x)


def curvature(f, x):
    return (hessian_product(f, x) * along(x)).sum()


# Each transform, and what gives its answer from plain calls and backward passes alone.
TRANSFORMS = {
    "vmap": (
        lambda f, x: func.vmap(f, randomness="same")(torch.stack([-x, x]))[1],
        lambda f, x: f(x),
    ),
    "jvp": (lambda f, x: func.jvp(f, (x,), (along(x),))[1], finite_difference),
    "jacfwd": (
        lambda f, x: func.jacfwd(as_line(f, x)[0], randomness="same")(x.new_zeros(2))[..., 0],
        finite_difference,
    ),
    "dual numbers": (dual_numbers, finite_difference),
    "vectorized forward": (vectorized_forward, finite_difference),
    "double-backward jvp": (lambda f, x: functional.jvp(f, x, along(x))[1], finite_difference),
    "grad": (lambda f, x: func.grad(scalar(f))(x), gradient),
    "jacrev": (lambda f, x: func.jacrev(scalar(f))(x), gradient),
    "per-sample gradients": (per_sample_gradients, gradient),
    "batched gradients": (batched_gradients, gradient),
    "vmapped backward": (vmapped_backward, gradient),
    "dual backward": (dual_backward, gradient),
    "double backward": (double_backward, hessian_product),
    "grad of grad": (
        lambda f, x: func.grad(scalar(func.grad(scalar(f))))(x),
        hessian_product,
    ),
    "hessian": (hessian, curvature),
    "vectorized hessian": (vectorized_hessian, curvature),
}
# These transform the backward pass of an ordinary call.
OF_A_RECORDED_PASS = {
    "double-backward jvp",
    "batched gradients",
    "vmapped backward",
    "dual backward",
    "double backward",
    "vectorized hessian",
}
