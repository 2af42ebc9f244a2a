"""Makes tensors of the CPU take the paths that they would on a GPU, wherever those keep other tensors."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

aten = torch.ops.aten
WIDEST_FLASH_HEAD = 256
# Autocast runs these in fp32 on CUDA, and not on the CPU (ATen/autocast_mode.h).
IN_FP32 = """
    acos asin cosh erfinv exp expm1 log log10 log2 log1p reciprocal rsqrt sinh tan pow.Tensor_Scalar pow.Tensor_Tensor
    pow.Scalar softplus layer_norm rms_norm group_norm cosine_similarity logsumexp upsample_nearest1d upsample_nearest2d
    upsample_nearest3d upsample_linear1d upsample_bilinear2d upsample_trilinear3d upsample_bicubic2d
""".split()
# These are asked for a result in fp32, with their `dtype` at this place.
INTO_FP32 = {"softmax.int": 2, "log_softmax.int": 2, "cumprod": 2, "cumsum": 2, "sum": 1, "sum.dim_IntList": 3}
# Its registrations last as long as it does.
LIBRARY = torch.library.Library("aten", "IMPL")


def replace(name: str, function: Callable[..., Any], key: str = "AutogradCPU") -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        LIBRARY.impl(name, function, key)


def use_kernels_of(kernels: str) -> None:
    """For the rest of this process. `kernels` is `cpu`, `nvidia`, `before_ampere`, `rocm` or `metal`."""
    replace("one_hot", one_hot)
    if kernels == "cpu":
        return
    torch.backends.mkldnn.enabled = False
    replace("scaled_dot_product_attention", functools.partial(attention, kernels))
    for name in IN_FP32:
        replace(name, functools.partial(in_fp32, operator_named(name)), "AutocastCPU")
    for name, place in INTO_FP32.items():
        replace(name, functools.partial(into_fp32, operator_named(name), place), "AutocastCPU")
    if kernels != "metal":
        replace("dropout", dropout)
        register_optimizer_step_pre_hook(step_all_weights_at_once)


def operator_named(name: str) -> Any:
    packet, _, overload = name.partition(".")
    return getattr(getattr(aten, packet), overload or "default")


def one_hot(classes: torch.Tensor, count: int = -1) -> torch.Tensor:
    """The CPU's reads the values, only to check them."""
    count = count if count >= 0 else int(classes.max()) + 1
    return classes.new_zeros(*classes.shape, count).scatter_(-1, classes.unsqueeze(-1), 1)


def dropout(tensor: torch.Tensor, share: float, train: bool) -> torch.Tensor:
    """CUDA keeps a mask of bytes, and the CPU one of floats."""
    return torch.native_dropout(tensor, share, True)[0] if train and share > 0 else tensor


def attention(
    kernels: str,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> torch.Tensor:
    """Flash attention takes 16 bits and no mask. The efficient kernel takes heads of a multiple of 16 bytes."""
    widths, is_fused = {query.shape[-1], value.shape[-1]}, query.dim() == 4 and kernels != "metal"
    is_fused = is_fused and not (kernels == "before_ampere" and query.dtype == torch.bfloat16)
    suits_flash = (
        attn_mask is None and query.element_size() == 2 and len(widths) == 1 and max(widths) <= WIDEST_FLASH_HEAD
    )
    if is_fused and suits_flash and kernels != "before_ampere":
        return aten._scaled_dot_product_flash_attention(query, key, value, dropout_p, is_causal, scale=scale)[0]
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        attn_mask = torch.where(attn_mask, 0.0, torch.scalar_tensor(-torch.inf, dtype=query.dtype))
    is_aligned = all(width * query.element_size() % 16 == 0 for width in widths) and query.element_size() <= 4
    if not (is_fused and is_aligned) or (kernels == "rocm" and query.shape[1] != key.shape[1]):
        options = {"scale": scale, "enable_gqa": enable_gqa}
        return aten._scaled_dot_product_attention_math(query, key, value, attn_mask, dropout_p, is_causal, **options)[0]
    bias = None if attn_mask is None else attn_mask.expand(*query.shape[:3], key.shape[2])
    trains = torch.is_grad_enabled() and any(each.requires_grad for each in (query, key, value))
    return aten._scaled_dot_product_efficient_attention(
        query, key, value, bias, trains, dropout_p, is_causal, scale=scale
    )[0]


def is_half(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.dtype in (torch.float16, torch.bfloat16)


def in_fp32(operator: Any, *args: Any, **kwargs: Any) -> Any:
    with torch.autocast("cpu", enabled=False):
        return operator(*(each.float() if is_half(each) else each for each in args), **kwargs)


def into_fp32(operator: Any, place: int, *args: Any, **kwargs: Any) -> Any:
    if is_half(args[0]) and len(args) <= place and kwargs.get("dtype") is None:
        kwargs["dtype"] = torch.float32
    with torch.autocast("cpu", enabled=False):
        return operator(*args, **kwargs)


def step_all_weights_at_once(optimizer: Any, *_: Any) -> None:
    """That is the default on CUDA, and takes a copy of them all. Adafactor's default is one at a time everywhere."""
    for group in optimizer.param_groups:
        if (
            group.get("foreach", False) is None
            and not group.get("fused")
            and "Adafactor" not in type(optimizer).__name__
        ):
            group["foreach"] = True
